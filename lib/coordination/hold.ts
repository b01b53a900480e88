// Has the proxies hold their clients' bytes, around a change that would fail or delay the calls in flight.
import { isKind, messageOf } from "../core/errors.ts";
import type { EtcdClient } from "../etcd/client.ts";
import { txn } from "../etcd/kv.ts";
import { Lease } from "../etcd/lease.ts";
import type { Logger } from "../sys/log.ts";
import { HOLD_FORMAT, HOLD_KEY, type HoldRecord, type Reservation } from "./records.ts";
import { awaitProxies, listProxies, proxyLabel, type RegisteredProxy } from "./registry.ts";

const ACK_PATIENCE_MS = 500;
const LEASE_SECONDS = 5;

export interface HoldOptions extends HoldRecord {
  signal: AbortSignal;
  log: Logger;
  reservation?: Reservation;
  /** What may happen without the hold: "the move may delay a write". */
  risk: string;
}

/** `client` must not go through a proxy. */
export async function whileProxiesHold(
  client: EtcdClient,
  { signal, log, reservation, clusterId, maxMs, risk }: HoldOptions,
  work: () => Promise<void>,
): Promise<void> {
  if ((await listProxies(client, { signal })).length === 0) return await work();
  const holding = new Lease(LEASE_SECONDS, (call) => call(client));
  try {
    try {
      const lease = await holding.grant(client, signal);
      const value = HOLD_FORMAT.encode({ clusterId, maxMs });
      const { header } = await txn(client, { then: [{ put: { key: HOLD_KEY, value, lease } }] }, { signal });
      // Everybody's clients wait meanwhile, so a proxy that has already missed the drain mark is not waited for.
      const done = (proxy: RegisteredProxy): boolean =>
        proxy.holdAck === header.revision || (reservation?.drain === true && proxy.drainAck !== reservation.revision);
      const proxies = await awaitProxies(client, done, { signal, patienceMs: ACK_PATIENCE_MS });
      for (const proxy of proxies.filter((proxy) => !done(proxy))) {
        log.warn(`the proxy on ${proxyLabel(proxy)} did not answer; ${risk} of its clients`);
      }
    } catch (error) {
      if (!isKind(error, "read-only", "denied")) throw error;
      log.warn(`the proxies cannot be told, so ${risk}: ${messageOf(error)}`);
    }
    await work();
  } finally {
    await holding.revoke();
  }
}
