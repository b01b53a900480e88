import { hostIn } from "../core/endpoint.ts";
import { QuorateError } from "../core/errors.ts";
import { type Member, memberLabel } from "../core/member.ts";
import { printable } from "../core/text.ts";
import { type Access, isRancher } from "../discovery/access.ts";
import { nodeAddresses } from "../net/own-address.ts";

/** The member whose peer URL is on one of this node's addresses. Under k3s and RKE2 it must match the name file too. */
export async function findSelf<M extends Member>(
  members: M[],
  preset: Access["preset"],
  addresses: string[] = nodeAddresses(),
): Promise<M | undefined> {
  if (preset?.name === "node") return members.find(({ name }) => name === preset.nodeMemberName);
  const named = isRancher(preset);
  const candidates = members.filter((member) => !named || member.name === preset.nodeMemberName);
  const lookups = await Promise.all(candidates.map((member) => Promise.all(member.peerUrls.map(addressesOf))));
  const matches = candidates.filter((_, index) =>
    lookups[index].some(({ hosts }) => hosts.some((host) => addresses.includes(host)))
  );
  const unresolved = lookups.flat().find(({ failed }) => failed);
  if (matches.length === 0 && unresolved) {
    const why = `DNS does not answer for ${printable(unresolved.hosts[0])}`;
    throw new QuorateError("unavailable", `cannot tell which member is on this node: ${why}; name the member`);
  }
  if (matches.length > 1) {
    const names = matches.map(memberLabel).join(" and ");
    throw new QuorateError("refused", `--self is ambiguous: ${names} are on this node; name the member`);
  }
  return matches[0];
}

/** A name that does not exist is nobody's. One that could not be looked up may be ours. */
async function addressesOf(url: string): Promise<{ hosts: string[]; failed: boolean }> {
  const host = hostIn(url);
  if (host === undefined) return { hosts: [], failed: false };
  const { lookup } = await import("node:dns/promises");
  try {
    const found = await lookup(host, { all: true });
    return { hosts: [host, ...found.map((entry) => entry.address)], failed: false };
  } catch (error) {
    return { hosts: [host], failed: (error as { code?: string }).code !== "ENOTFOUND" };
  }
}
