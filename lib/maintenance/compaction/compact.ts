import { Cluster } from "../../cluster/cluster.ts";
import { QuorateError } from "../../core/errors.ts";
import { compact, COMPACT_KEY, oldestRevision } from "../../etcd/compact.ts";
import { type KeyValue, lastChangedAt, range, txn } from "../../etcd/kv.ts";
import { isNospace } from "../../etcd/maintenance.ts";
import type { Logger } from "../../sys/log.ts";

const MAX_RACES = 10;
export interface History {
  current: number;
  /** The oldest revision that can be read. */
  oldest: number;
  /** `compact_rev_key`, if it exists. */
  mark?: Pick<KeyValue, "value" | "modRevision">;
}

export interface Compaction {
  changed: boolean;
  currentRevision: number;
  compactedRevision: number;
  compactKey: "absent" | "current" | "updated" | "stale";
}

/** The oldest revision that remains when `keep` are kept behind the current one. */
export function compactionTarget({ current, oldest, mark }: History, keep: number): number {
  // Our own write to the key does not count, or a second run would always find one more revision to drop.
  const endsWithOwnWrite = mark?.modRevision === current && mark.value.toString() === String(current - 1 - keep);
  return Math.max(oldest, current - keep - (endsWithOwnWrite ? 1 : 0));
}

/** A higher revision stands: another compactor has announced it, and apiservers may have acted on it. */
export function markIsBehind({ current, mark }: History, revision: number): boolean {
  if (!mark) return false;
  const text = mark.value.toString();
  return !/^\d+$/.test(text) || Number(text) > current || (revision > 1 && Number(text) < revision);
}

export function readHistory(cluster: Cluster): Promise<History> {
  return cluster.call(async (client) => {
    const { header, kvs } = await range(client, { key: COMPACT_KEY }, cluster.longCall);
    return {
      current: header.revision,
      oldest: await oldestRevision(client, header.revision, cluster.longCall),
      mark: kvs[0],
    };
  });
}

/** Raises `compact_rev_key` to `revision`. It never creates the key. */
export async function announceCompaction(cluster: Cluster, revision: number): Promise<Compaction["compactKey"]> {
  for (let races = 0; races < MAX_RACES; races++) {
    const outcome = await cluster.call(async (client) => {
      const { header, kvs: [mark] } = await range(client, { key: COMPACT_KEY }, cluster.longCall);
      if (!mark) return "absent";
      if (!markIsBehind({ current: header.revision, oldest: revision, mark }, revision)) return "current";
      const { succeeded } = await txn(client, {
        when: [lastChangedAt(COMPACT_KEY, mark.modRevision)],
        then: [{ put: { key: COMPACT_KEY, value: String(revision) } }],
      }, cluster.longCall);
      return succeeded ? "updated" : undefined;
    });
    if (outcome) return outcome;
  }
  throw new QuorateError("refused", `${COMPACT_KEY} keeps changing under us; look for a compactor that runs too often`);
}

export async function compactOnce(
  cluster: Cluster,
  options: { keep: number; dryRun: boolean; log: Logger },
): Promise<Compaction> {
  const history = await readHistory(cluster);
  const revision = compactionTarget(history, options.keep);
  let compactKey: Compaction["compactKey"] = history.mark ? "current" : "absent";
  if (markIsBehind(history, revision)) compactKey = "updated";
  if (!options.dryRun) {
    try {
      // As in the apiserver's protocol, the key is written first.
      compactKey = await announceCompaction(cluster, revision);
    } catch (error) {
      if (!isNospace(error)) throw error;
      compactKey = "stale";
      options.log.warn(`NOSPACE keeps ${COMPACT_KEY} from being written; "quorate recover nospace" cures both`);
    }
    if (revision > history.oldest) {
      const call = { signal: cluster.signal, timeoutMs: 0 };
      await cluster.call((client) => compact(client, { revision, physical: true }, call));
    }
  }
  const changed = revision > history.oldest || compactKey === "updated";
  return { changed, currentRevision: history.current, compactedRevision: revision, compactKey };
}
