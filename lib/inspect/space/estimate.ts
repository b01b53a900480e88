// Measuring a cluster with nothing but the right to read its keys.
import { Buffer } from "node:buffer";
import type { Cluster } from "../../cluster/cluster.ts";
import { scanPrefix } from "../../cluster/scan.ts";
import { plural } from "../../core/text.ts";
import { type KeyValue, oldestRevision, prefixRange, range } from "../../etcd/kv.ts";
import type { Progress } from "../../sys/log.ts";
import type { SpaceTally } from "./space-tally.ts";

/**
 * Reads the keys at the oldest revision and at `at`, by default now, which it returns. A watch from the
 * oldest revision would be exact, but etcd holds up all writes while it reads the history for one.
 */
export async function estimateSpace(
  cluster: Cluster,
  tally: SpaceTally,
  at: number | undefined,
  progress: Progress,
): Promise<number> {
  const prefix = Buffer.from(tally.grouping.base, "latin1");
  const oldKeys = keysAtOldestRevision(cluster, prefix);
  let old = (await oldKeys.next()).value;
  let [revision, read] = [0, 0];
  for await (const page of scanPrefix(cluster, prefix, { revision: at })) {
    revision = page.revision;
    for (const kv of page.kvs) {
      for (; old && old.key.compare(kv.key) < 0; old = (await oldKeys.next()).value) tally.addEnds(old, undefined);
      const same = old?.key.equals(kv.key) ? old : undefined;
      // kine's versions do not say how many it has kept.
      tally.addEnds(cluster.view.kine ? kv : same, kv);
      if (same) old = (await oldKeys.next()).value;
    }
    progress.show(`read ${plural(read += page.kvs.length, "key")}`);
  }
  for (; old; old = (await oldKeys.next()).value) tally.addEnds(old, undefined);
  return revision;
}

async function* keysAtOldestRevision(cluster: Cluster, prefix: Buffer): AsyncGenerator<KeyValue, undefined> {
  if (cluster.view.kine) return;
  // A key that the user may read.
  const { key } = prefixRange(prefix);
  const revision = await cluster.call(async (client) => {
    const { header } = await range(client, { key, countOnly: true }, cluster.longCall);
    return await oldestRevision(client, header.revision, cluster.longCall, key);
  });
  // No key exists at the first revision, and etcd would walk its whole index to find that out.
  if (revision === 1) return;
  for await (const { kvs } of scanPrefix(cluster, prefix, { revision })) yield* kvs;
}
