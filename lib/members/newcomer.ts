import {
  formatAddress,
  isUnspecified,
  parseEndpoint,
  parsePeerUrls,
  sameUrl,
  tryParseEndpoint,
} from "../core/endpoint.ts";
import { QuorateError } from "../core/errors.ts";
import { findMember, type Member, memberLabel } from "../core/member.ts";
import { quote } from "../core/text.ts";

/** The member that is to be added. */
export type Newcomer = Pick<Member, "name" | "peerUrls">;

const MAX_PEER_URLS = 16;

/** Whether the name means the same in etcd's `name=url,…` list, in a shell and in systemd. */
export function isPlainName(name: string): boolean {
  return /^\w[\w.@:+-]{0,252}$/.test(name);
}

export function parseName(text: string): string {
  if (isPlainName(text.trim())) return text.trim();
  const rule = "use up to 253 letters, digits and _ . @ : + -, starting with a letter or digit";
  throw new QuorateError("usage", `${quote(text)} cannot name a member: ${rule}`);
}

/** In the one spelling that a rerun will recognise. */
export function parseNewcomerUrls(text: string): string[] {
  const urls = parsePeerUrls(text, MAX_PEER_URLS).map((written) => {
    const { url, address } = parseEndpoint(written);
    if (address.transport === "tcp" && !isUnspecified(address.hostname)) return url;
    throw new QuorateError("usage", `${quote(written)} is an address to listen on; give the one that peers dial`);
  });
  return [...new Set(urls)].sort();
}

/** One port serves one scheme, so http:// and https:// on the same address collide. */
function sameAddress(a: string, b: string): boolean {
  const [first, second] = [a, b].map((url) => tryParseEndpoint(url)).map((it) => it && formatAddress(it.address));
  return first !== undefined && first === second;
}

/** etcd learns a name only when the member starts, so until then the peer URLs alone identify it. */
export function isNewcomer(member: Member, { name, peerUrls }: Newcomer): boolean {
  const within = (some: string[], all: string[]): boolean => some.every((a) => all.some((b) => sameUrl(a, b)));
  return (!member.started || member.name === name) && within(member.peerUrls, peerUrls) &&
    within(peerUrls, member.peerUrls);
}

/** Why the newcomer cannot stand beside this member. */
export function clashWith(member: Member, { name, peerUrls }: Newcomer): string | undefined {
  const taken = peerUrls.find((url) => [...member.peerUrls, ...member.clientUrls].some((its) => sameAddress(url, its)));
  if (taken) return `the address of ${taken} belongs to ${memberLabel(member)}`;
  if (findMember([member], name)) return `the name ${quote(name)} is in use by ${memberLabel(member)}`;
}
