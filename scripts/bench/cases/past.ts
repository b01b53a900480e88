import { rmSync, statSync } from "node:fs";
import { formatSize } from "../../../lib/core/units.ts";
import { EtcdClient, fill } from "../../../tests/rig/client.ts";
import { type Cluster, startCluster } from "../../../tests/rig/cluster.ts";
import { quorate, quorateBinary } from "../../../tests/rig/quorate.ts";
import type { Benchmark, Figure } from "../figure.ts";
import { Samples } from "../samples.ts";
import { type Cost, costOf } from "../usage.ts";

const MEMORY_LIMIT_BYTES = 200e6;
const SPEED_UP = 50;
const VALUE_BYTES = 2000;
const LARGE = { valueBytes: 3500, memoryBytes: 400e6 };
const PREFIX = "/registry/configmaps/shop/";
const OLDEST_KEY = "/registry/secrets/shop/db";

const seconds = (ms: number): string => `${(ms / 1000).toFixed(2)} s`;

async function saveSnapshot(cluster: Cluster): Promise<string> {
  const path = cluster.folder.file("etcd.db");
  await cluster.etcdctl(["snapshot", "save", path], { timeoutMs: 600_000 });
  return path;
}

/** The key is the first that was written, which a search from the newest revision meets last. */
async function getFromSnapshot(quick: boolean): Promise<Figure> {
  await using cluster = await startCluster({ size: 1, noFsync: true, quotaBytes: 8e9 });
  const [member] = cluster.members;
  await cluster.etcdctl(["put", OLDEST_KEY, "word"]);
  const wanted = quick ? 20e6 : 1e9;
  for (let round = 0; (await member.metric("etcd_mvcc_db_total_size_in_bytes"))! < wanted; round++) {
    await fill(cluster, wanted / 50, { prefix: `/registry/pods/${round}/`, valueBytes: VALUE_BYTES });
  }
  const snapshot = await saveSnapshot(cluster);
  await member.wipe();
  const restored = cluster.folder.file("restored");
  const programs = {
    quorate: [quorateBinary(), "kv", "get", OLDEST_KEY, "--snapshot", snapshot],
    etcdutl: [
      cluster.release.etcdutl ?? cluster.release.etcdctl,
      "snapshot",
      "restore",
      snapshot,
      "--data-dir",
      restored,
    ],
  };
  const samples = new Samples();
  for (let round = 0; round < (quick ? 1 : 3); round++) {
    for (const [name, argv] of Object.entries(programs)) {
      for (const [what, value] of Object.entries(await costOf(argv))) samples.add([name, what], value);
    }
    rmSync(restored, { recursive: true });
  }
  const cell = (name: string): string =>
    `${seconds(samples.median(name, "ms"))}, ${formatSize(samples.worst(name, "peak"))}`;
  return {
    measure: `kv get of the oldest key in a snapshot of ${formatSize(statSync(snapshot).size)}`,
    quorate: cell("quorate"),
    peers: { "etcdutl snapshot restore": cell("etcdutl") },
    target: `sooner, in under ${formatSize(MEMORY_LIMIT_BYTES)}`,
    met: samples.median("quorate", "ms") < samples.median("etcdutl", "ms") &&
      samples.worst("quorate", "peak") < MEMORY_LIMIT_BYTES,
  };
}

async function costOfRestore({ quorateFlags }: Cluster, snapshot: string, keys: number): Promise<Cost> {
  const cost = await costOf([quorateBinary(), "kv", "restore", PREFIX, "--snapshot", snapshot, ...quorateFlags]);
  const found = Number((await quorate(["kv", "list", PREFIX, "--count", ...quorateFlags])).stdout);
  if (found !== keys) throw new Error(`${found} of ${keys} keys were restored`);
  return cost;
}

async function restoreKeys(quick: boolean): Promise<Figure> {
  const keys = quick ? 1000 : 10_000;
  // The loop's cost for each key is steady, and all of it would take minutes.
  const looped = keys / 20;
  await using cluster = await startCluster({ tls: true });
  using client = new EtcdClient(cluster.endpoints, cluster.tls);
  await fill(cluster, keys * VALUE_BYTES, { prefix: PREFIX, valueBytes: VALUE_BYTES });
  const snapshot = await saveSnapshot(cluster);
  const samples = new Samples();
  for (let round = 0; round < (quick ? 1 : 3); round++) {
    await client.deletePrefix(PREFIX);
    const { ms } = await costOfRestore(cluster, snapshot, keys);
    samples.add(["quorate"], ms);
  }
  const value = cluster.folder.write("value", "x".repeat(VALUE_BYTES));
  const loop = `for n in $(seq ${looped}); do "$@" put /loop/$n < "$0" > /dev/null; done`;
  const etcdctl = [cluster.release.etcdctl, "--endpoints", (await cluster.leader()).clientUrl, ...cluster.tlsFlags];
  const loopMs = (await costOf(["sh", "-ec", loop, value, ...etcdctl])).ms * keys / looped;
  const ms = samples.median("quorate");
  return {
    measure: `kv restore of ${keys.toLocaleString("en")} keys from a snapshot, to three members over mutual TLS`,
    quorate: seconds(ms),
    peers: { "a loop of etcdctl put": `${seconds(loopMs)} (scaled from ${looped} keys)` },
    target: `at least ${SPEED_UP} times as fast (is ${(loopMs / ms).toFixed(0)})`,
    met: loopMs >= SPEED_UP * ms,
  };
}

async function restoreMany(quick: boolean): Promise<Figure> {
  const keys = quick ? 5000 : 450_000;
  const lone = { size: 1, noFsync: true, quotaBytes: 8e9 };
  await using source = await startCluster(lone);
  await fill(source, keys * LARGE.valueBytes, { prefix: PREFIX, valueBytes: LARGE.valueBytes });
  const snapshot = await saveSnapshot(source);
  await source.members[0].wipe();
  await using cluster = await startCluster(lone);
  const { ms, peak } = await costOfRestore(cluster, snapshot, keys);
  return {
    measure: `kv restore of ${keys.toLocaleString("en")} keys of ${formatSize(LARGE.valueBytes)}, to one member`,
    quorate: `${seconds(ms)}, ${formatSize(peak)}`,
    peers: {},
    target: `in under ${formatSize(LARGE.memoryBytes)}`,
    met: peak < LARGE.memoryBytes,
  };
}

export const benchmark: Benchmark = {
  title:
    `Getting keys back, with random values of ${VALUE_BYTES} bytes unless the row says otherwise: median time, and peak memory`,
  async run({ quick }): Promise<Figure[]> {
    // The first run unpacks the program.
    await quorate(["--version"]);
    return [await getFromSnapshot(quick), await restoreKeys(quick), await restoreMany(quick)];
  },
};
