import { canBeDialled, type Endpoint, shareUrl, tryParseEndpoint, uniqueEndpoints } from "./endpoint.ts";
import { QuorateError } from "./errors.ts";
import { printable, quote } from "./text.ts";

export interface Member {
  /** Lower-case hex. */
  id: string;
  /** Empty until the member has started. */
  name: string;
  peerUrls: string[];
  clientUrls: string[];
  learner: boolean;
  started: boolean;
}

export function hexId(decimal: string | number | bigint): string {
  return BigInt(decimal).toString(16);
}

export function decimalId(hex: string): string {
  return BigInt(`0x${hex}`).toString();
}

/** The canonical spelling of a member or cluster ID, if the text is one. */
export function tryParseId(text: string): string | undefined {
  const match = /^(?:0x)?([\da-f]{1,16})$/i.exec(text.trim());
  return match ? hexId(`0x${match[1]}`) : undefined;
}

export function parseId(text: string): string {
  const id = tryParseId(text);
  if (id === undefined) throw new QuorateError("usage", `${quote(text)} is not an ID of up to 16 hex digits`);
  return id;
}

/** How messages name a member. */
export function memberLabel(member: Pick<Member, "id" | "name">): string {
  return member.name === "" ? member.id : `${printable(member.name)} (${member.id})`;
}

/** The advertised client URLs that can be dialled at all. */
export function clientEndpoints(member: Pick<Member, "clientUrls">): Endpoint[] {
  return uniqueEndpoints(member.clientUrls.flatMap((url) => tryParseEndpoint(url) ?? [])).filter(canBeDialled);
}

/** kine invents one member, with ID 0, whose URLs echo the caller's own address. */
export function isKineList(members: Member[]): boolean {
  return members.length === 1 && members[0].id === "0";
}

/** Finds the member that a name, a k3s node's name, a hex ID or a URL stands for. Refuses an ambiguous one. */
export function findMember<M extends Member>(members: M[], reference: string): M | undefined {
  const text = reference.trim();
  const id = tryParseId(text);
  const matches = members.filter((member) =>
    member.id === id ||
    (text !== "" && (member.name === text || /^(.+)-[\da-f]{8}$/.exec(member.name)?.[1] === text)) ||
    (text.includes("://") && shareUrl([...member.peerUrls, ...member.clientUrls], [text]))
  );
  if (matches.length > 1) {
    const candidates = matches.map(memberLabel).join(" or ");
    throw new QuorateError("refused", `${quote(text)} is ambiguous: it could be ${candidates}; use the hex ID`);
  }
  return matches[0];
}

export function requireMember<M extends Member>(members: M[], reference: string): M {
  const member = findMember(members, reference);
  if (member) return member;
  const known = members.map(memberLabel).join(", ");
  throw new QuorateError("not-found", `no member is ${quote(reference)}; the members are ${known}`);
}

/** Without whatever an observation has added, for printing. */
export function plainMember({ id, name, peerUrls, clientUrls, learner, started }: Member): Member {
  return { id, name, peerUrls, clientUrls, learner, started };
}

/**
 * The ID, if a MEMBER that is not in the list can only have been one. "db1" and "cafe" are hex too, but far more
 * likely to be mistyped names.
 */
export function unmistakableId(reference: string | undefined): string | undefined {
  return /^(0x[\da-f]+|[\da-f]{8,})$/i.test(reference?.trim() ?? "") ? tryParseId(reference!) : undefined;
}

export function removedMeanwhile(member: Pick<Member, "id" | "name">): QuorateError {
  return new QuorateError("not-found", `${memberLabel(member)} has been removed from the cluster`);
}
