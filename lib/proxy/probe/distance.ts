// Measures the network's round trip to a member. A read would measure its distance from the leader too.
import { orUndefined } from "../../core/errors.ts";
import { isThisMachine } from "../../net/own-address.ts";
import type { Backend } from "../pool/backend.ts";

export const PING_EVERY_MS = 5000;
/** A process that has just started is slow at first. */
export const FIRST_PINGS = 8;
const BURST_MS = 60;

export function locate({ distance, endpoint: { address }, host }: Backend): void {
  // Listing this machine's addresses takes a descriptor, and a unit may forbid it.
  distance.local = !host.tunnels(address) &&
    (orUndefined(() => isThisMachine(host.resolved(address))) ?? distance.local);
}

/** It never rejects, and never dials: a new connection may lead to another process. */
export async function measureDistance(backend: Backend, signal: AbortSignal, pings: number = 1): Promise<void> {
  const { client, distance } = backend;
  locate(backend);
  let endsAt = Infinity;
  for (let ping = 0; ping < pings && client.connected && performance.now() < endsAt; ping++) {
    await client.roundTripMs(signal).then((ms) => distance.measured(ms), () => {});
    // On a busy machine the first may take all of that time, and would make a near member look far.
    if (ping === 0) endsAt = performance.now() + BURST_MS;
  }
}
