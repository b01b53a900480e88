// Every certificate whose expiry would hurt, as far as it can be seen from here.
import { X509Certificate } from "node:crypto";
import type { ClusterView } from "../cluster/view.ts";
import { memberLabel } from "../core/member.ts";
import type { Access } from "../discovery/access.ts";
import { parseCertificates } from "../net/pem.ts";
import type { SeenCertificates, Served } from "./certificate-checks.ts";
import { certificatesBeyond, withoutRepeats } from "./certificate-search.ts";

/** Without `peerPorts`, peer certificates are seen only in this node's files. */
export async function seeCertificates(
  view: ClusterView,
  access: Access,
  { peerPorts, signal }: { peerPorts: boolean; signal: AbortSignal },
): Promise<SeenCertificates & { warnings: string[] }> {
  const parse = (pem?: string): X509Certificate[] => pem ? parseCertificates(pem, "a TLS file").parsed : [];
  const { ca, cert } = access.tls.current;
  const seen = { served: await servedCertificates(view, signal), client: parse(cert), trusted: parse(ca) };
  const { sightings, warnings } = await certificatesBeyond(peerPorts ? view : { ...view, members: [] }, access, signal);
  const known = [...seen.served.map(({ certificate }) => certificate), ...seen.client, ...seen.trusted];
  const more = withoutRepeats(sightings, known as X509Certificate[]).map(({ place, member, certificate }) => ({
    what: member ? `the peer certificate of ${memberLabel(member)}` : `the certificate in ${place}`,
    remedy: access.preset?.name === "kubeadm" ? 'renew it with "kubeadm certs renew"' : "renew it",
    memberId: member?.id,
    certificate,
  }));
  return { ...seen, more, warnings };
}

export async function servedCertificates(view: ClusterView, signal: AbortSignal): Promise<Served[]> {
  const served = await Promise.all(view.members.map(async (member) => {
    const shown = await member.client?.connect(signal);
    return shown ? [{ member, certificate: new X509Certificate(shown.raw) }] : [];
  }));
  return served.flat();
}
