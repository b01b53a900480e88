import type { Buffer } from "node:buffer";
import type { Cluster } from "../cluster/cluster.ts";
import { type KeyValue, wasCompacted } from "../etcd/kv.ts";
import { replayKey } from "../etcd/replay.ts";
import { readKey } from "./key.ts";

/** A change without its value, of which a busy key has too many to keep. */
export interface HistoryEntry {
  revision: number;
  type: "put" | "delete";
  /** Of the stored value. A deletion has neither. */
  sizeBytes?: number;
  version?: number;
  timeMs?: number;
}

export function historyEntry(change: KeyValue & { deleted?: boolean; timeMs?: number }): HistoryEntry {
  const { modRevision: revision, value, version, timeMs } = change;
  return change.deleted
    ? { revision, type: "delete", timeMs }
    : { revision, type: "put", sizeBytes: value.length, version, timeMs };
}

/** The changes that the cluster still knows of, oldest first, up to `revision` or to the newest. */
export async function liveHistory(
  cluster: Cluster,
  key: Buffer,
  revision?: number,
): Promise<{ revision: number; changes: HistoryEntry[]; compactedAt?: number }> {
  const last = await readKey(cluster, key, revision);
  const to = last.kv?.modRevision ?? last.revision;
  const changes: HistoryEntry[] = [];
  let compactedAt: number | undefined;
  const keep = (change: Parameters<typeof historyEntry>[0] | undefined): void => {
    if (change && change.modRevision > (changes.at(-1)?.revision ?? 0)) changes.push(historyEntry(change));
  };
  // Each round goes on from what the last one learned, so another member can take over.
  const caughtUp = (): Promise<boolean> =>
    cluster.call(async (client) => {
      const from = Math.max(compactedAt ?? 1, (changes.at(-1)?.revision ?? 0) + 1);
      if (from > to) return true;
      for await (const replayed of replayKey(client, { key, from, to }, cluster.signal)) {
        if ("change" in replayed) keep(replayed.change);
        else {
          compactedAt = replayed.compactedAt;
          return false;
        }
      }
      return true;
    });
  while (!await caughtUp()) {
    // A compaction keeps the value that the key had then. If another has come since, the next round meets it.
    const kept = await readKey(cluster, key, Math.min(compactedAt!, last.revision)).catch((error) => {
      if (!wasCompacted(error)) throw error;
    });
    keep(kept?.kv);
  }
  keep(last.kv);
  return { revision: last.revision, changes, compactedAt };
}
