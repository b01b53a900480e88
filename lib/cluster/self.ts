import { isLoopback, tryParseEndpoint } from "../core/endpoint.ts";
import { QuorateError } from "../core/errors.ts";
import { type Member, memberLabel } from "../core/member.ts";
import type { Access } from "../discovery/access.ts";

export function nodeAddresses(): string[] {
  return Deno.networkInterfaces().flatMap(({ address }) => {
    const parsed = tryParseEndpoint(address)?.address;
    return parsed?.transport === "tcp" && !isLoopback(parsed.hostname) ? [parsed.hostname] : [];
  });
}

/** The member whose peer URL is on one of this node's addresses. Under k3s and RKE2 it must match the name file too. */
export async function findSelf<M extends Member>(
  members: M[],
  preset: Access["preset"],
  addresses: string[] = nodeAddresses(),
): Promise<M | undefined> {
  const named = preset?.name === "k3s" || preset?.name === "rke2";
  const candidates = members.filter((member) => !named || member.name === preset.nodeMemberName);
  const hosts = await Promise.all(candidates.map((member) => Promise.all(member.peerUrls.map(addressesOf))));
  const matches = candidates.filter((_, index) => hosts[index].flat().some((host) => addresses.includes(host)));
  if (matches.length > 1) {
    const names = matches.map(memberLabel).join(" and ");
    throw new QuorateError("refused", `--self is ambiguous: ${names} are on this node; name the member`);
  }
  return matches[0];
}

async function addressesOf(url: string): Promise<string[]> {
  const address = tryParseEndpoint(url)?.address;
  if (address?.transport !== "tcp") return [];
  const { lookup } = await import("node:dns/promises");
  const found = await lookup(address.hostname, { all: true }).catch(() => []);
  return [address.hostname, ...found.map((entry) => entry.address)];
}
