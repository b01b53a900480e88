// Loopback addresses that no other test on this machine is using.
import { randomInt } from "node:crypto";

export interface Subnet extends Disposable {
  /** The first three octets, such as "127.41.7". */
  prefix: string;
}

/** Claims a 127.x.y.0/24, by default at random. The claim is a listening socket, so it cannot outlive its process. */
export function claimSubnet(wanted?: string): Subnet {
  while (true) {
    const prefix = wanted ?? `127.${randomInt(1, 255)}.${randomInt(256)}`;
    try {
      const claim = Deno.listen({ hostname: `${prefix}.254`, port: 2379 });
      return { prefix, [Symbol.dispose]: () => claim.close() };
    } catch (error) {
      if (wanted || !(error instanceof Deno.errors.AddrInUse)) throw error;
    }
  }
}

/** A port below the ephemeral range, so that no outgoing connection takes it before the caller listens. */
export function freePort(host = "127.0.0.1"): number {
  while (true) {
    const port = randomInt(10_000, 32_000);
    try {
      Deno.listen({ hostname: host, port }).close();
      return port;
    } catch (error) {
      if (!(error instanceof Deno.errors.AddrInUse)) throw error;
    }
  }
}

/** Splits "host:port" or a URL. An IPv6 host comes back without brackets. */
export function hostAndPort(address: string): { host: string; port: number } {
  const match = address.match(/^(?:\w+:\/\/)?\[?(.*?)\]?:(\d+)\/?$/);
  if (!match) throw new Error(`"${address}" has no port`);
  return { host: match[1], port: Number(match[2]) };
}
