// Measures the network's round trip to a member. A read would measure its distance from the leader too.
import { orUndefined } from "../../core/errors.ts";
import { isThisMachine } from "../../net/own-address.ts";
import { sleepUnlessAborted } from "../../sys/time.ts";
import type { Backend } from "../pool/backend.ts";

export const PING_EVERY_MS = 5000;
/** A process that has just started is slow at first. */
const FIRST_PINGS = 8;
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
  for (let ping = 0; ping < pings && client.connected && !signal.aborted; ping++) {
    await client.roundTripMs(signal).then((ms) => distance.measured(ms), () => {});
  }
}

/** Waits only for the first pings, and lets the others go on: on a busy machine, a few make a near member look far. */
export async function measureAtFirst(backend: Backend, signal: AbortSignal): Promise<void> {
  await Promise.race([measureDistance(backend, signal, FIRST_PINGS), sleepUnlessAborted(BURST_MS, signal)]);
}
