// The certificates that a client never meets: those in this node's files, and those on the members' peer ports.
import { X509Certificate } from "node:crypto";
import { join } from "node:path";
import type { TLSSocket } from "node:tls";
import type { ClusterView } from "../cluster/view.ts";
import { tryParseEndpoint } from "../core/endpoint.ts";
import { messageOf } from "../core/errors.ts";
import { type Member, memberLabel } from "../core/member.ts";
import type { Access } from "../discovery/access.ts";
import { isPresent } from "../discovery/presets/layout.ts";
import { parseCertificates } from "../net/pem.ts";
import { openSocket } from "../net/tls-socket.ts";
import { readInputText } from "../sys/files.ts";
import { scope } from "../sys/time.ts";

const PEER_MS = 1500;

/** A folder stands for each certificate file in it. */
const PLACES: Record<NonNullable<Access["preset"]>["name"], string[]> = {
  node: ["pki/"],
  kubeadm: ["pki/etcd/", "pki/apiserver-etcd-client.crt"],
  k3s: ["server/tls/etcd/"],
  rke2: ["server/tls/etcd/"],
};

export interface CertificateSighting {
  /** A path or a URL. */
  place: string;
  /** Whose peer port showed it. */
  member?: Member;
  certificate: X509Certificate;
}

export interface CertificateSearch {
  sightings: CertificateSighting[];
  /** What could not be looked at. */
  warnings: string[];
}

export async function presetCertificatePaths(preset: Access["preset"]): Promise<string[]> {
  const paths = await Promise.all((preset ? PLACES[preset.name] : []).map(async (place) => {
    const path = join(preset!.dir, place);
    if (!place.endsWith("/")) return await isPresent(path) ? [path] : [];
    const names = await Array.fromAsync(Deno.readDir(path), ({ name }) => name).catch(() => []);
    return names.filter((name) => /^[^.].*\.(crt|pem)$/.test(name)).sort().map((name) => join(path, name));
  }));
  return paths.flat();
}

export function certificatesInFiles(paths: string[]): Promise<CertificateSearch> {
  return gather(paths.map(async (place) => {
    const { parsed } = parseCertificates(await readInputText(place, "the certificate file"), place);
    return parsed.map((certificate) => ({ place, certificate }));
  }));
}

/** A firewall may well keep a client from the peer ports, so that is only a warning. */
export function certificatesOnPeerPorts(
  view: ClusterView,
  access: Access,
  signal: AbortSignal,
): Promise<CertificateSearch> {
  return gather(
    view.members.filter(({ client }) => client).map(async (member) => {
      const endpoint = tryParseEndpoint(member.peerUrls[0] ?? "");
      if (!endpoint?.tls) return [];
      using wait = scope(signal, PEER_MS, () => new Error("it does not answer"));
      try {
        const socket = await openSocket(
          endpoint,
          access.route,
          { ...access.tls.current, unverified: true },
          wait.signal,
        );
        const { raw } = (socket as TLSSocket).getPeerCertificate();
        socket.destroy();
        return [{ place: endpoint.url, member, certificate: new X509Certificate(raw) }];
      } catch (error) {
        throw new Error(`the peer certificate of ${memberLabel(member)} could not be seen: ${messageOf(error)}`);
      }
    }),
  );
}

export async function certificatesBeyond(
  view: ClusterView,
  access: Access,
  signal: AbortSignal,
): Promise<CertificateSearch> {
  const [ports, files] = await Promise.all([
    certificatesOnPeerPorts(view, access, signal),
    presetCertificatePaths(access.preset).then(certificatesInFiles),
  ]);
  // A bundle may keep a retired CA, whose expiry breaks nothing.
  const alone = ({ place }: CertificateSighting): boolean =>
    files.sightings.filter((other) => other.place === place).length === 1;
  const inUse = files.sightings.filter((sighting) => !sighting.certificate.ca || alone(sighting));
  return { sightings: [...ports.sightings, ...inUse], warnings: [...ports.warnings, ...files.warnings] };
}

export function withoutRepeats(sightings: CertificateSighting[], known: X509Certificate[]): CertificateSighting[] {
  const seen = new Set(known.map(({ fingerprint256 }) => fingerprint256));
  return sightings.filter(({ certificate: { fingerprint256 } }) =>
    !seen.has(fingerprint256) && seen.add(fingerprint256)
  );
}

async function gather(searches: Promise<CertificateSighting[]>[]): Promise<CertificateSearch> {
  const results = await Promise.allSettled(searches);
  return {
    sightings: results.flatMap((result) => result.status === "fulfilled" ? result.value : []),
    warnings: results.flatMap((result) => result.status === "rejected" ? messageOf(result.reason) : []),
  };
}
