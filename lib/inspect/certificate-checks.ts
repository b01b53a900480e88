import type { X509Certificate } from "node:crypto";
import { type Member, memberLabel } from "../core/member.ts";
import { formatDuration, formatTime } from "../core/units.ts";
import { covers } from "../net/pem.ts";
import { type Finding, found } from "./finding.ts";

export type Certificate = Pick<X509Certificate, "subject" | "issuer" | "validTo" | "subjectAltName">;

export interface Served {
  member: Pick<Member, "id" | "name">;
  certificate: Certificate;
}

export interface NamedCertificate {
  what: string;
  certificate: Certificate;
  remedy: string;
  memberId?: string;
}

export interface SeenCertificates {
  served: Served[];
  /** Our own, with its chain. */
  client: Certificate[];
  trusted: Certificate[];
  /** Those on the peer ports and in the preset's files, where they are none of the above. */
  more?: NamedCertificate[];
}

const RENEW = {
  member: "renew it, and that member's peer certificate",
  own: "renew the pair in --cert and --key",
  authority: "renew the CA, and give it to every member and client",
};

export function checkExpiry(seen: SeenCertificates, now: number, windowMs: number): Finding[] {
  return certificatesInUse(seen).flatMap(({ what, certificate, remedy, memberId }) => {
    const end = Date.parse(certificate.validTo);
    if (end - now > windowMs) return [];
    const when = formatTime(end);
    const tense = end > now ? `expires in ${formatDuration(end - now)}, at ${when}` : `expired at ${when}`;
    return [found(`${what} ${tense}`, remedy, memberId)];
  });
}

export function certificatesInUse(seen: SeenCertificates): NamedCertificate[] {
  return [
    ...seen.served.map(({ member, certificate }) => (
      { what: `the certificate of ${memberLabel(member)}`, certificate, remedy: RENEW.member, memberId: member.id }
    )),
    ...seen.client.slice(0, 1).map((certificate) => ({
      what: "our client certificate",
      certificate,
      remedy: RENEW.own,
    })),
    ...authoritiesInUse(seen).map((certificate) => (
      { what: `the CA certificate ${certificate.subject.replaceAll("\n", ", ")}`, certificate, remedy: RENEW.authority }
    )),
    ...seen.more ?? [],
  ];
}

/** A bundle may keep retired CAs, and an old copy of a renewed one; neither breaks anything by expiring. */
function authoritiesInUse({ served, client, trusted }: SeenCertificates): Certificate[] {
  const candidates = [...trusted, ...client.slice(1)].sort((a, b) => Date.parse(a.validTo) - Date.parse(b.validTo));
  const latest = new Map(candidates.map((certificate) => [certificate.subject, certificate]));
  const issuers = new Set([...served.map(({ certificate }) => certificate), ...client].map(({ issuer }) => issuer));
  // A Set's loop visits what is added meanwhile, so this climbs each chain.
  for (const issuer of issuers) issuers.add(latest.get(issuer)?.issuer ?? issuer);
  // A member's chain may pass through a CA that we never see, and then any root may be the one in use.
  const traced = served.every(({ certificate }) => latest.has(certificate.issuer));
  return [...latest.values()].filter(({ subject }) => !traced || issuers.has(subject));
}

/** The proxy does not end TLS, so its clients check every member's certificate against the proxy's address. */
export function checkSans(served: Served[], proxyHosts: string[]): Finding[] {
  return served.flatMap(({ member, certificate }) => {
    const missing = proxyHosts.filter((host) => !covers(certificate, host)).join(", ");
    if (missing === "") return [];
    return [found(
      `the certificate of ${memberLabel(member)} has no SAN for ${missing}, ` +
        "so a client of a proxy there fails whenever it is sent to this member",
      `reissue it with ${missing} among its SANs; if clients dial the proxy otherwise, give that as --proxy-host`,
      member.id,
    )];
  });
}
