import { lookup } from "node:dns/promises";
import { resolve } from "node:path";
import { type Address, isIp, isLoopback, isUnspecified, tryParseEndpoint } from "../core/endpoint.ts";

/** Whether dialling `target` would reach one of these listeners. `localHosts` are this node's names and addresses. */
export function reachesListener(target: Address, listens: Address[], localHosts: string[]): boolean {
  return listens.some((listen) => {
    if (listen.transport === "unix" || target.transport === "unix") {
      return listen.transport === "unix" && target.transport === "unix" &&
        resolve(listen.path) === resolve(target.path);
    }
    if (listen.port !== target.port) return false;
    if (isUnspecified(listen.hostname)) return isLoopback(target.hostname) || localHosts.includes(target.hostname);
    return spellings(target.hostname).some((hostname) => spellings(listen.hostname).includes(hostname));
  });
}

function spellings(hostname: string): string[] {
  return hostname === "localhost" ? ["127.0.0.1", "::1"] : [hostname];
}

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

export function isThisMachine(address: Address): boolean {
  return address.transport === "unix" || isLoopback(address.hostname) || nodeAddresses().includes(address.hostname);
}

export function nodeAddresses(): string[] {
  return Deno.networkInterfaces().flatMap(({ address }) => {
    const parsed = tryParseEndpoint(address)?.address;
    return parsed?.transport === "tcp" && !isLoopback(parsed.hostname) ? [parsed.hostname] : [];
  });
}
