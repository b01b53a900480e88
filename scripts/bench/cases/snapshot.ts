import { rmSync } from "node:fs";
import { formatSize } from "../../../lib/core/units.ts";
import { fill } from "../../../tests/rig/client.ts";
import { type Cluster, startCluster } from "../../../tests/rig/cluster.ts";
import { quorate, quorateBinary } from "../../../tests/rig/quorate.ts";
import { startS3 } from "../../../tests/rig/s3.ts";
import type { Benchmark, Figure } from "../figure.ts";
import { inTurns, Samples } from "../samples.ts";
import { type Cost, costOf } from "../usage.ts";

const MEMORY_LIMIT_BYTES = 200e6;
const TIME_LIMIT = 1.2;
// With the rig's values, etcd's file is about this much larger than they are.
const OVERHEAD = 1.12;

const seconds = (ms: number): string => `${(ms / 1000).toFixed(2)} s`;
const startMembers = (size: number): Promise<Cluster> =>
  startCluster({ size, tls: true, noFsync: true, quotaBytes: 8e9 });
const folderOf = (cluster: Cluster): string => cluster.folder.file("backups");

function memoryFigure(what: string, { ms, peak }: Cost, peers: Record<string, string> = {}): Figure {
  return {
    measure: `peak memory, ${what}`,
    quorate: `${formatSize(peak)} (in ${seconds(ms)})`,
    peers,
    target: `under ${formatSize(MEMORY_LIMIT_BYTES)}`,
    met: peak < MEMORY_LIMIT_BYTES,
  };
}

/** Gives the size that the database has then. */
async function growTo(cluster: Cluster, bytes: number): Promise<string> {
  const size = async (): Promise<number> => (await cluster.members[0].metric("etcd_mvcc_db_total_size_in_bytes"))!;
  for (let round = 0; await size() < bytes; round++) {
    await fill(cluster, Math.max(1e6, (bytes - await size()) / OVERHEAD), { prefix: `/fill/${bytes}/${round}/` });
    await cluster.waitHealthy();
  }
  return formatSize(await size());
}

function intoFolder(cluster: Cluster, argv: string[]): Promise<Cost> {
  Deno.mkdirSync(folderOf(cluster));
  return costOf(argv).finally(() => rmSync(folderOf(cluster), { recursive: true }));
}

function saveCommand(cluster: Cluster, location = folderOf(cluster)): string[] {
  return [quorateBinary(), "snapshot", "save", location, ...cluster.quorateFlags];
}

async function besideEtcdctl(cluster: Cluster, what: string, rounds: number): Promise<Figure[]> {
  const { release, endpoints: [endpoint], tlsFlags } = cluster;
  const file = `${folderOf(cluster)}/etcd.db`;
  const programs = {
    etcdctl: [release.etcdctl, "snapshot", "save", file, "--endpoints", endpoint, ...tlsFlags],
    quorate: saveCommand(cluster),
  };
  const samples = new Samples();
  for (const { route: [name, argv], warmUp } of inTurns(Object.entries(programs), rounds)) {
    const cost = await intoFolder(cluster, argv);
    if (warmUp) continue;
    for (const [measure, value] of Object.entries(cost)) samples.add([name, measure], value);
  }
  const [ms, theirMs] = [samples.median("quorate", "ms"), samples.median("etcdctl", "ms")];
  return [
    {
      measure: `time, ${what}`,
      quorate: seconds(ms),
      peers: { etcdctl: seconds(theirMs) },
      target: `at most ${TIME_LIMIT} times etcdctl's (is ${(ms / theirMs).toFixed(2)})`,
      met: ms <= TIME_LIMIT * theirMs,
    },
    memoryFigure(what, { ms, peak: samples.worst("quorate", "peak") }, {
      etcdctl: formatSize(samples.worst("etcdctl", "peak")),
    }),
  ];
}

async function* fromOneMember([small, usual, large]: number[], rounds: number): AsyncGenerator<Figure> {
  await using cluster = await startMembers(1);
  await using s3 = await startS3();
  for (const bytes of [small, usual, large]) {
    const size = await growTo(cluster, bytes);
    if (bytes === usual) yield* await besideEtcdctl(cluster, size, rounds);
    else yield memoryFigure(size, await intoFolder(cluster, saveCommand(cluster)));
    if (bytes === small) continue;
    yield memoryFigure(`${size}, --compress`, await intoFolder(cluster, [...saveCommand(cluster), "--compress"]));
    yield memoryFigure(`${size}, to S3`, await costOf(saveCommand(cluster, "s3://backups/bench"), s3.env));
  }
}

/** Here a save also reads every key from a second member. */
async function fromThreeMembers(bytes: number, rounds: number): Promise<Figure[]> {
  await using cluster = await startMembers(3);
  return await besideEtcdctl(cluster, `${await growTo(cluster, bytes)}, from three members`, rounds);
}

export const benchmark: Benchmark = {
  title: "Saving a snapshot, over mutual TLS, of values that do not compress",
  async run({ quick }): Promise<Figure[]> {
    const sizes = [200e6, 500e6, 2000e6].map((bytes) => quick ? bytes / 50 : bytes);
    const rounds = quick ? 1 : 9;
    // The first run unpacks the program.
    await quorate(["--version"]);
    return [...await Array.fromAsync(fromOneMember(sizes, rounds)), ...await fromThreeMembers(sizes[1], rounds)];
  },
};
