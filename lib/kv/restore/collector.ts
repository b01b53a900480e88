// Waits until Kubernetes's garbage collector has worked off the deletion that a restore undoes.
//
// It queues the dependents of a deleted owner, takes 20 to 40 a second, and remembers the owner as gone. So it deletes
// whatever comes back while it is still in that queue, even after its owner. The queue shows nowhere, but it is served
// in order: once an orphan of our own has been deleted, all that was before it is done.
import { Buffer } from "node:buffer";
import type { Cluster } from "../../cluster/cluster.ts";
import { formatDuration, formatTime } from "../../core/units.ts";
import { prefixRange, range, txn } from "../../etcd/kv.ts";
import { Lease } from "../../etcd/lease.ts";
import type { Logger } from "../../sys/log.ts";
import { after, sleep } from "../../sys/time.ts";
import { isEncrypted } from "../encryption/envelope.ts";
import { readKey } from "../key.ts";
import { ignoreDenial } from "./live.ts";

/** A deletion queues the next level of dependents behind ours. Each canary goes through the queue twice. */
const CANARIES = 3;
const POLL_MS = 50;
const QUIET_WAIT_MS = 2000;
const MIN_WAIT_MS = 3000;
/** At its default rate, with two or three requests for each. */
const MS_PER_DEPENDENT = 100;
const MAX_WAIT_MS = 600_000;

/**
 * `root` is in latin1. With no sign of a collector, it waits as long as one would need for so many `dependents`.
 * False if there is no API server, and so nothing to wait for.
 */
export async function awaitCollector(
  cluster: Cluster,
  root: string,
  dependents: number,
  log: Logger,
): Promise<boolean> {
  const keyOf = (name: string): Buffer => Buffer.from(`${root}leases/kube-system/${name}`, "latin1");
  const firstLease = { ...prefixRange(keyOf("")), limit: 1 };
  const found = await cluster.call((client) => range(client, firstLease, cluster.longCall)).catch(ignoreDenial);
  if (!found?.kvs[0]) return false;

  const lease = new Lease(MAX_WAIT_MS / 1000 + 60, (call, signal) => cluster.call(call, { signal }));
  const plant = async (name: string): Promise<boolean> => {
    const id = lease.id ?? await cluster.call((client) => lease.grant(client, cluster.signal));
    const put = { key: keyOf(name), value: canary(name), lease: id };
    return (await cluster.call((client) => txn(client, { then: [{ put }] }, cluster.longCall))).succeeded;
  };
  const leaderIsAlive = async (): Promise<boolean> =>
    ((await readKey(cluster, keyOf("kube-controller-manager"))).kv?.modRevision ?? 0) > found.header.revision;
  const estimateMs = MIN_WAIT_MS + dependents * MS_PER_DEPENDENT;
  const began = performance.now();
  const cancelNotice = after(
    QUIET_WAIT_MS,
    () => log.info("waiting for the garbage collector, which deletes whatever comes back while it is in its queue"),
  );
  try {
    for (let round = 0; round < CANARIES; round++) {
      const name = `quorate-canary-${crypto.randomUUID()}`;
      // Where Leases are encrypted, a plain one might fail the API server's lists.
      const planted = !isEncrypted(found.kvs[0].value) && await plant(name).catch(ignoreDenial);
      while (!planted || (await readKey(cluster, keyOf(name))).kv) {
        const waitedMs = performance.now() - began;
        const isDue = waitedMs > estimateMs && round === 0 && !(planted && await leaderIsAlive());
        if (isDue || waitedMs > MAX_WAIT_MS) {
          log.warn(`going on after ${formatDuration(waitedMs)}, with no sign that a garbage collector has caught up`);
          return true;
        }
        await sleep(POLL_MS, cluster.signal);
      }
    }
    return true;
  } finally {
    cancelNotice();
    await lease.revoke();
  }
}

/** A Lease, which nothing acts on, with an owner that never was. */
function canary(name: string): string {
  const type = { apiVersion: "coordination.k8s.io/v1", kind: "Lease" };
  const metadata = {
    name,
    namespace: "kube-system",
    uid: crypto.randomUUID(),
    creationTimestamp: formatTime(Date.now()),
    ownerReferences: [{ ...type, name: `${name}-owner`, uid: crypto.randomUUID() }],
  };
  return JSON.stringify({ ...type, metadata, spec: {} });
}
