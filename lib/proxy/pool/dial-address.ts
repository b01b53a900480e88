import { lookup } from "node:dns/promises";
import { type Address, isIp } from "../../core/endpoint.ts";
import { abortable } from "../../sys/time.ts";
import type { Backend } from "./backend.ts";

/** Whether the backend is a name that our probe has resolved for itself, and that may since have come to mean another host. */
export function mayHaveMoved({ endpoint: { address }, client }: Backend): boolean {
  return address.transport === "tcp" && !isIp(address.hostname) && client.remoteIp !== undefined &&
    !client.transport.route.tunnels(address);
}

/** Resolves the name afresh. Gives the address that the probe vetted, or nothing if the name no longer leads there. */
export async function vettedAddress(
  { endpoint: { address }, client }: Backend,
  signal: AbortSignal,
): Promise<Address | undefined> {
  if (address.transport !== "tcp") return address;
  const found = await abortable(lookup(address.hostname, { all: true }).catch(() => undefined), signal);
  const hostname = client.remoteIp;
  // While DNS is down, the address that works is the best there is.
  const holds = hostname !== undefined && (found?.some((entry) => entry.address === hostname) ?? true);
  return holds ? { ...address, hostname } : undefined;
}
