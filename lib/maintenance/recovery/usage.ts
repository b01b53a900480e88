import { Buffer } from "node:buffer";
import { Cluster } from "../../cluster/cluster.ts";
import { scanPrefix } from "../../cluster/scan.ts";
import { formatSize } from "../../core/units.ts";
import type { Progress } from "../../sys/log.ts";

const MAX_PREFIXES = 50_000;
const MAX_PREFIX_LENGTH = 200;
const LARGEST = 10;

export interface PrefixUsage {
  prefix: string;
  keys: number;
  /** Of keys and values. */
  size: number;
}

export type LiveData = { liveSize: number; largestPrefixes: PrefixUsage[] };

/** Two folders deep, which is a resource in Kubernetes, or three for a custom one. */
export function prefixOf(key: string): string {
  const start = key.slice(0, MAX_PREFIX_LENGTH);
  const folder = /^\/registry\/[^/]*\.[^/]*\/[^/]*\/|^\/?(?:[^/]+\/){1,2}/.exec(start)?.[0];
  // Keys in no folder mostly differ by a number.
  return folder ?? /^.\D*/s.exec(start)?.[0] ?? "";
}

/** Reads every value, since etcd keeps no sizes. */
export async function measureLiveData(cluster: Cluster, progress: Progress): Promise<LiveData> {
  const usages = new Map<string, PrefixUsage>();
  let liveSize = 0;
  for await (const { kvs } of scanPrefix(cluster, Buffer.alloc(0))) {
    for (const { key, value } of kvs) {
      let prefix = prefixOf(key.toString());
      if (usages.size >= MAX_PREFIXES && !usages.has(prefix)) prefix = prefix.slice(0, 2);
      const usage = usages.get(prefix) ?? { prefix, keys: 0, size: 0 };
      usages.set(prefix, usage);
      usage.keys++;
      usage.size += key.length + value.length;
      liveSize += key.length + value.length;
    }
    progress.show(`measuring the live data: ${formatSize(liveSize)}`);
  }
  return { liveSize, largestPrefixes: [...usages.values()].sort((a, b) => b.size - a.size).slice(0, LARGEST) };
}
