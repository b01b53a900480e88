import { plural } from "../core/text.ts";
import { etcdSaid } from "../etcd/errors.ts";
import { txn } from "../etcd/kv.ts";
import type { Logger } from "../sys/log.ts";
import { throughQuorum } from "./any-member.ts";
import type { Cluster } from "./cluster.ts";
import { encodeRecord, type Reservation, RESERVATION_KEY } from "./records.ts";
import { awaitProxies, proxyLabel, type RunningProxy } from "./registry.ts";
import { readStoredReservation, requireSame } from "./reservation.ts";

/** A proxy closes a connection that has had no quiet moment by then. */
export const DRAIN_DEADLINE_MS = 2000;
const ACK_PATIENCE_MS = DRAIN_DEADLINE_MS + 3000;

export interface DrainResult {
  acknowledged: RunningProxy[];
  /** Registered, but gave no answer in time. */
  silent: RunningProxy[];
}

/**
 * Marks the reserved member as drained, and waits up to 5 s for every running proxy to move its clients. Those that do
 * not are named in a warning. The mark goes with the reservation. With none (NOSPACE), nothing happens.
 */
export async function drainMember(
  cluster: Cluster,
  reservation: Reservation | undefined,
  { signal, log }: { signal: AbortSignal; log: Logger },
): Promise<DrainResult> {
  if (!reservation) return { acknowledged: [], silent: [] };
  const result = await throughQuorum(cluster, { signal, avoidId: reservation.memberId }, async (client, view) => {
    let stored = await readStoredReservation(client, { signal });
    while (stored?.token === reservation.token && !stored.drain) {
      const { revision, lease, ...record } = stored;
      await txn(client, {
        when: [{ key: RESERVATION_KEY, field: "modRevision", is: "=", value: revision }],
        then: [{ put: { key: RESERVATION_KEY, value: encodeRecord({ ...record, drain: true }), lease } }],
      }, { signal }).catch((error) => {
        if (!etcdSaid(error, "lease not found")) throw error;
      });
      stored = await readStoredReservation(client, { signal });
    }
    const { revision } = requireSame(reservation, stored);
    const done = (proxy: RunningProxy): boolean => proxy.drainAck === revision;
    // A proxy may need a moment to readmit the member that was out before this one.
    const alone = !view.members.some(({ id, learner }) => id !== reservation.memberId && !learner);
    const moved = (proxy: RunningProxy): boolean => done(proxy) && (proxy.remaining === 0 || alone);
    const proxies = await awaitProxies(client, moved, { signal, patienceMs: ACK_PATIENCE_MS });
    return { acknowledged: proxies.filter(done), silent: proxies.filter((proxy) => !done(proxy)) };
  });
  for (const proxy of result.silent) {
    log.warn(`the proxy on ${proxyLabel(proxy)} did not answer; its clients may still be on the member`);
  }
  for (const proxy of result.acknowledged.filter(({ remaining }) => remaining > 0)) {
    log.warn(`the proxy on ${proxyLabel(proxy)} has no other member for ${plural(proxy.remaining, "connection")}`);
  }
  return result;
}
