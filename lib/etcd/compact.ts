import type { CallOptions, EtcdClient } from "./client.ts";
import { etcdSaid } from "./errors.ts";
import { range } from "./kv.ts";

/** Where kube-apiservers agree on who compacts, and learn how far. */
export const COMPACT_KEY = "compact_rev_key";

export function wasCompacted(error: unknown): boolean {
  return etcdSaid(error, "required revision has been compacted");
}

/**
 * Drops the history before `revision`, and says whether any was left to drop.
 * With `physical`, it returns once this member has freed the pages, even if another call began the work.
 */
export async function compact(
  client: EtcdClient,
  request: { revision: number; physical: boolean },
  options: CallOptions,
): Promise<boolean> {
  try {
    await client.rpc(options).kv.compact(request);
    return true;
  } catch (error) {
    if (wasCompacted(error)) return false;
    throw error;
  }
}

/** The oldest revision that can still be read. etcd has no call for it, so this bisects. */
export async function oldestRevision(client: EtcdClient, current: number, options: CallOptions): Promise<number> {
  let [low, high] = [1, current];
  while (low < high) {
    const revision = Math.floor((low + high) / 2);
    try {
      await range(client, { key: COMPACT_KEY, revision, countOnly: true }, options);
      high = revision;
    } catch (error) {
      if (!wasCompacted(error)) throw error;
      low = revision + 1;
    }
  }
  return low;
}
