import { Buffer } from "node:buffer";
import { Cluster } from "../../cluster/cluster.ts";
import { scanPrefix } from "../../cluster/scan.ts";
import { PrefixSizes } from "../../core/prefix.ts";
import { formatSize } from "../../core/units.ts";
import type { Progress } from "../../sys/log.ts";

const LARGEST = 10;

export interface PrefixUsage {
  prefix: string;
  keys: number;
  /** Of keys and values. */
  size: number;
}

export type LiveData = { liveSize: number; largestPrefixes: PrefixUsage[] };

/** Reads every value, since etcd keeps no sizes. */
export async function measureLiveData(cluster: Cluster, progress: Progress): Promise<LiveData> {
  const sizes = new PrefixSizes();
  let liveSize = 0;
  for await (const { kvs } of scanPrefix(cluster, Buffer.alloc(0))) {
    for (const { key, value } of kvs) {
      const size = sizes.of(key.toString("latin1"));
      size.keys++;
      size.liveBytes += key.length + value.length;
      liveSize += key.length + value.length;
    }
    progress.show(`measuring the live data: ${formatSize(liveSize)}`);
  }
  const largestPrefixes = sizes.largestFirst().slice(0, LARGEST).map(({ prefix, keys, liveBytes }) => (
    { prefix: Buffer.from(prefix, "latin1").toString(), keys, size: liveBytes }
  ));
  return { liveSize, largestPrefixes };
}
