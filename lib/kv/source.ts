import type { Buffer } from "node:buffer";
import type { Cluster } from "../cluster/cluster.ts";
import { countPrefix, type ScanOptions, scanPrefix } from "../cluster/scan.ts";
import { QuorateError } from "../core/errors.ts";
import { etcdSaid } from "../etcd/errors.ts";
import { type KeyValue, oldestRevision, prefixRange, wasCompacted } from "../etcd/kv.ts";
import { readKey } from "./key.ts";

export interface SourceScanOptions extends Omit<ScanOptions, "revision"> {
  /** The keys need not be sorted, which spares a backup a temporary copy of the values. Default: false. */
  anyOrder?: boolean;
}

/** Keys as they are, or as they were at one revision. */
export interface KeySource {
  get(key: Buffer): Promise<{ revision: number; kv?: KeyValue }>;
  /** It yields at least once. A batch's bytes are valid only until the next is asked for. */
  scan(prefix: Buffer, options?: SourceScanOptions): AsyncIterable<{ revision: number; kvs: KeyValue[] }>;
  count(prefix: Buffer): Promise<{ revision: number; count: number }>;
}

/** With no revision, each read is of the newest. */
export function clusterSource(cluster: Cluster, revision?: number): KeySource {
  return {
    get: (key) => readKey(cluster, key, revision),
    scan: (prefix, options) => scanPrefix(cluster, prefix, { ...options, revision }),
    count: (prefix) => countPrefix(cluster, prefix, revision),
  };
}

/** Throws unless the cluster still has this revision. It asks about `prefix`, which the user is allowed to read. */
export async function requireKeptRevision(cluster: Cluster, revision: number, prefix: Buffer): Promise<void> {
  const { key } = prefixRange(prefix);
  try {
    await readKey(cluster, key, revision);
  } catch (cause) {
    if (!wasCompacted(cause) && !etcdSaid(cause, "future revision")) throw cause;
    const newest = (await readKey(cluster, key)).revision;
    if (!wasCompacted(cause)) {
      const message = `revision ${revision} is in the future: the cluster is at revision ${newest}`;
      throw new QuorateError("not-found", message, { cause, details: { newestRevision: newest } });
    }
    const oldest = await cluster.call((client) => oldestRevision(client, newest, cluster.longCall, key));
    const message = `revision ${revision} has been compacted: the cluster has revisions ${oldest} to ${newest}`;
    const details = { oldestRevision: oldest, newestRevision: newest };
    throw new QuorateError("not-found", `${message}; --from or --snapshot reads a backup`, { cause, details });
  }
}
