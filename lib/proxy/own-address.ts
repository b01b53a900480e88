import { lookup } from "node:dns/promises";
import { nodeAddresses } from "../cluster/self.ts";
import { type Address, isIp, isUnspecified } from "../core/endpoint.ts";
import { reachesListener } from "../discovery/own-listener.ts";

/** Whether a dial to this address would reach one of our own listeners. */
export function isOwnAddress(address: Address, listens: Address[]): boolean {
  const wildcard = listens.some((listen) => listen.transport === "tcp" && isUnspecified(listen.hostname));
  return reachesListener(address, listens, wildcard ? nodeAddresses() : []);
}

/** The same, for a name too. One that does not resolve is not ours. */
export async function resolvesToOwnAddress(address: Address, listens: Address[]): Promise<boolean> {
  if (isOwnAddress(address, listens)) return true;
  if (address.transport === "unix" || isIp(address.hostname)) return false;
  if (!listens.some((listen) => listen.transport === "tcp" && listen.port === address.port)) return false;
  const found = await lookup(address.hostname, { all: true }).catch(() => []);
  return found.some((entry) => isOwnAddress({ ...address, hostname: entry.address }, listens));
}
