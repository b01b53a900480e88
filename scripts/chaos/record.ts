// etcd's own record of the workload's changes, which is read piece by piece, since the workload compacts it.
import { sleepUnlessAborted } from "../../lib/sys/time.ts";
import { EtcdClient } from "../../tests/rig/client.ts";
import { until } from "../../tests/rig/wait.ts";
import type { Scene } from "./scene.ts";
import { PREFIX } from "./workload.ts";

const COMPACT_EVERY_MS = 7000;
const PATIENCE_MS = 3000;

function reaches(changes: { revision: number }[], last: number): boolean {
  return changes.some(({ revision }) => revision >= last);
}

/** `last` is the revision of one of those changes. */
async function extendRecord({ monitor, history }: Scene, last: number, timeoutMs?: number): Promise<void> {
  if (reaches(history.changes, last)) return;
  using record = await monitor.client.watch(PREFIX, { fromRevision: (history.changes.at(-1)?.revision ?? 0) + 1 });
  await until("etcd's record of the changes", () => reaches(record.events, last), { timeoutMs });
  // An impostor may have taken the address of the member that the monitor heard last.
  const stranger = record.clusterIds.values().find((id) => id !== history.clusterId);
  if (stranger) throw new Error(`the record of the changes came from another cluster, ${stranger}`);
  history.changes = history.changes.concat(record.events.filter(({ revision }) => revision <= last));
}

/** Through each proxy in turn, and as far as every watcher has come, so that none may miss an event. */
export async function keepCompacting(scene: Scene, signal: AbortSignal): Promise<void> {
  const { history, entrances } = scene;
  for (let round = 0; await sleepUnlessAborted(COMPACT_EVERY_MS, signal); round++) {
    const revision = Math.min(...history.watchers.map(({ received }) => received.at(-1)?.revision ?? 0));
    const { url, tls } = entrances[round % entrances.length];
    using client = new EtcdClient(url, tls);
    await extendRecord(scene, revision, PATIENCE_MS).then(() => client.ask("compact", { revision }, PATIENCE_MS))
      .then(() => history.compactions++, () => {});
  }
}

/** Reads the record up to a last write, and gives the watchers time to get that far. Gives its revision. */
export async function closeRecord(scene: Scene): Promise<number> {
  const { monitor, history } = scene;
  const last = await until("a last write", () => monitor.client.put(`${PREFIX}end`, crypto.randomUUID()));
  await extendRecord(scene, last);
  // One that never gets there is for the checker to report.
  await until("the watchers", () => history.watchers.every(({ received }) => reaches(received, last))).catch(() => {});
  history.watchers = history.watchers.map(({ proxy, received }) => ({
    proxy,
    received: received.filter(({ revision }) => revision <= last),
  }));
  return last;
}
