import { type Cluster, NotYet } from "../cluster/cluster.ts";
import { plural } from "../core/text.ts";
import { etcdSaid } from "../etcd/errors.ts";
import type { Logger } from "../sys/log.ts";
import type { Reservation } from "./records.ts";
import { awaitProxies, proxyLabel, type RegisteredProxy } from "./registry.ts";
import { writeReservation } from "./reservation.ts";

/** A proxy closes a connection that has had no quiet moment by then. */
export const DRAIN_DEADLINE_MS = 2000;
const ACK_PATIENCE_MS = DRAIN_DEADLINE_MS + 3000;

export interface DrainResult {
  acknowledged: RegisteredProxy[];
  /** Registered, but gave no answer in time. */
  silent: RegisteredProxy[];
}

/**
 * Marks the reserved member as drained, and waits up to 5 s for every running proxy to move its clients. Those that do
 * not are named in a warning. The mark goes with the reservation.
 */
export async function drainMember(
  cluster: Cluster,
  reservation: Reservation,
  { signal, log }: { signal: AbortSignal; log: Logger },
): Promise<DrainResult> {
  const client = cluster.anyClient(reservation.memberId);
  const marked = reservation.drain
    ? reservation
    : await writeReservation(client, { ...reservation, drain: true }, signal).catch((error) => {
      if (!etcdSaid(error, "lease not found")) throw error;
    });
  if (!marked) throw new NotYet("unavailable", "the reservation has changed");
  const done = (proxy: RegisteredProxy): boolean => proxy.drainAck >= marked.revision;
  // A proxy may need a moment to readmit the member that was out before this one.
  const alone = !cluster.view.members.some(({ id, learner }) => id !== reservation.memberId && !learner);
  const moved = (proxy: RegisteredProxy): boolean => done(proxy) && (proxy.remaining === 0 || alone);
  const proxies = await awaitProxies(client, moved, { signal, patienceMs: ACK_PATIENCE_MS });
  const result = { acknowledged: proxies.filter(done), silent: proxies.filter((proxy) => !done(proxy)) };
  for (const proxy of result.silent) {
    log.warn(`the proxy on ${proxyLabel(proxy)} did not answer; its clients may still be on the member`);
  }
  for (const proxy of result.acknowledged.filter(({ remaining }) => remaining > 0)) {
    log.warn(`the proxy on ${proxyLabel(proxy)} has no other member for ${plural(proxy.remaining, "connection")}`);
  }
  return result;
}
