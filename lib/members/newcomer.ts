import { isUnspecified, parseEndpoint, parsePeerUrls, sameAddress, sameUrl } from "../core/endpoint.ts";
import { QuorateError } from "../core/errors.ts";
import { findMember, type Member, memberLabel } from "../core/member.ts";
import { printable, quote } from "../core/text.ts";

/** The member that is to be added. */
export type Newcomer = Pick<Member, "name" | "peerUrls">;

export type Assignments = Record<string, string>;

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

/** The variables that start the newcomer. They are the same before it is in `members` and after. */
export function assignmentsFor(newcomer: Newcomer, members: Member[]): Assignments {
  const listed = members.find((member) => isNewcomer(member, newcomer));
  const others = members.filter((member) => member !== listed).sort((a, b) => a.id < b.id ? -1 : 1);
  const taken = [newcomer.name, ...others.flatMap(({ name, id }) => [name, id])];
  // etcd reads entries with one name as one member, and ignores the others' names otherwise.
  const label = ({ name, id }: Member): string =>
    isPlainName(name) && taken.indexOf(name) === taken.lastIndexOf(name) ? name : id;
  const ownUrls = (listed ?? newcomer).peerUrls.toSorted();
  const entries = [
    ...others.flatMap((member) => member.peerUrls.map((url) => `${label(member)}=${url}`)),
    ...ownUrls.map((url) => `${newcomer.name}=${url}`),
  ];
  const unwritable = entries.find((entry) => entry.includes(",") || printable(entry) !== entry);
  if (unwritable) {
    throw new QuorateError(
      "refused",
      `${quote(unwritable)} cannot be written in ETCD_INITIAL_CLUSTER; correct it with "quorate member update"`,
    );
  }
  return {
    ETCD_NAME: newcomer.name,
    ETCD_INITIAL_CLUSTER: entries.join(","),
    ETCD_INITIAL_ADVERTISE_PEER_URLS: ownUrls.join(","),
    ETCD_INITIAL_CLUSTER_STATE: "existing",
  };
}

/** Inside double quotes, a POSIX shell and systemd both take a backslash before exactly these four characters. */
export function assignmentLine(key: string, value: string): string {
  return `${key}="${value.replace(/["\\$`]/g, "\\$&")}"`;
}

export function assignmentLines(assignments: Assignments): string[] {
  return Object.entries(assignments).map(([key, value]) => assignmentLine(key, value));
}
