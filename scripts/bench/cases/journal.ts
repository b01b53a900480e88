import { Buffer } from "node:buffer";
import { setTimeout as delay } from "node:timers/promises";
import { formatDuration, formatSize } from "../../../lib/core/units.ts";
import { EtcdClient, startGrpcWriter } from "../../../tests/rig/client.ts";
import { startCluster } from "../../../tests/rig/cluster.ts";
import { follow, journalReaches } from "../../../tests/rig/journal.ts";
import { quorate, quorateBinary } from "../../../tests/rig/quorate.ts";
import { startS3 } from "../../../tests/rig/s3.ts";
import { type Benchmark, type Figure, median } from "../figure.ts";
import { costOf, cpuMs, residentBytes } from "../usage.ts";

const VALUE = Buffer.alloc(256, "v").toString("base64");
const KEYS = 1_000_000;
const RATE = 2000;

/** Puts so many revisions, with this many calls at once. Gives the time. */
async function putMany(client: EtcdClient, count: number, atOnce: number): Promise<number> {
  const startedAt = performance.now();
  await client.ask("spread", { key: "/registry/things/", value: VALUE, keyCount: KEYS, count, loops: atOnce }, 0);
  return performance.now() - startedAt;
}

/** The writes that made the journal stand for its replay, with 64 at once, which a replay in order could not do. */
async function building(revisions: number): Promise<Figure> {
  await using cluster = await startCluster({ size: 1, quotaBytes: 8e9 });
  const location = cluster.folder.file("backups");
  await using follower = follow(cluster, location);
  await follower.waitForLog("journalling");
  using client = new EtcdClient(cluster.endpoints);
  const replayMs = await putMany(client, revisions, 64);
  await journalReaches(location, revisions, follower);
  await follower.stop();
  await cluster.members[0].kill();
  const { ms, peak } = await costOf([
    quorateBinary(),
    "snapshot",
    "build",
    "--from",
    location,
    "--output",
    cluster.folder.file("built.db"),
  ]);
  return {
    measure: `snapshot build, ${revisions} revisions, each of a new key`,
    quorate: `${formatDuration(ms)}, ${formatSize(peak)}: ${(replayMs / ms).toFixed(1)} times as fast`,
    peers: { etcd: formatDuration(replayMs) },
    target: "20 times, in under 300 MB",
    met: replayMs / ms >= 20 && peak < 300e6,
  };
}

async function following(rounds: number, seconds: number): Promise<Figure[]> {
  await using cluster = await startCluster({ tls: true, quotaBytes: 8e9 });
  const location = cluster.folder.file("backups");
  using client = new EtcdClient((await cluster.leader()).clientUrl, cluster.tls);
  const writeFor = async (): Promise<{ rate: number; latencyMs: number }> => {
    const [startedAt, times] = [performance.now(), [] as number[]];
    for (let tenth = 1; tenth <= 10 * seconds; tenth++) {
      times.push(await putMany(client, RATE / 10, RATE / 10));
      await delay(Math.max(0, startedAt + 100 * tenth - performance.now()));
    }
    return { rate: 1000 * RATE * seconds / (performance.now() - startedAt), latencyMs: median(times) };
  };
  const before = await writeFor();
  await using follower = follow(cluster, location);
  await follower.waitForLog("journalling");
  const [startedAt, startCpuMs] = [performance.now(), cpuMs(follower.pid)];
  const samples = [];
  while (samples.length < rounds) samples.push({ ...await writeFor(), memory: residentBytes(follower.pid) });
  const endedAt = performance.now();
  const share = 100 * (cpuMs(follower.pid) - startCpuMs) / (endedAt - startedAt);
  await journalReaches(location, (await client.status()).revision, follower);
  const lagMs = performance.now() - endedAt;
  await follower.stop();
  const after = await writeFor();
  const rate = median(samples.map((sample) => sample.rate));
  return [{
    measure: `following ${rate.toFixed(0)} writes/s: listed this long after the last; share of a core`,
    quorate: `${formatDuration(lagMs)}; ${share.toFixed(1)} %`,
    peers: {},
    target: "keeps up",
    met: lagMs < 3000 && rate > 0.95 * RATE,
  }, {
    measure: `its memory, every ${seconds} s`,
    quorate: samples.map(({ memory }) => formatSize(memory)).join(", "),
    peers: {},
  }, {
    measure: `the writers' time for a burst of ${RATE / 10}`,
    quorate: formatDuration(median(samples.map(({ latencyMs }) => latencyMs))),
    peers: {
      "no journal, before and after": [before, after].map(({ latencyMs }) => formatDuration(latencyMs)).join(", "),
    },
  }];
}

/** The writers are killed with the members, just before their next flush would be due. */
async function destroying(): Promise<Figure[]> {
  await using cluster = await startCluster();
  await using s3 = await startS3();
  await using writer = startGrpcWriter(cluster.endpoints);
  const figures: Figure[] = [];
  for (
    const [location, everyMs, limitMs] of [[cluster.folder.file("backups"), 1000, 2000], [
      "s3://backups/etcd",
      10_000,
      12_000,
    ]] as const
  ) {
    await using follower = follow(cluster, location, [], s3);
    await follower.waitForLog("journalling");
    const revision = Number((await cluster.etcdctl(["get", "any", "-w", "json"])).json().header.revision);
    await journalReaches(location, revision + 1, follower, s3);
    await delay(everyMs - 600);
    await Promise.all([follower, ...cluster.members].map((process) => process.kill()));
    const lastAt = writer.acknowledged.at(-1)!.at;
    const kept = new Set(
      (await quorate(["kv", "list", writer.prefix, "--keys-only", "--from", location], s3)).stdout.split("\n"),
    );
    const lostMs = lastAt - (writer.acknowledged.find(({ key }) => !kept.has(key))?.at ?? lastAt);
    const measure = `writes lost when all die at once, ${location.startsWith("s3:") ? "S3" : "a folder"}`;
    figures.push({
      measure,
      quorate: formatDuration(lostMs),
      peers: {},
      target: formatDuration(limitMs),
      met: lostMs <= limitMs,
    });
    await cluster.start();
  }
  return figures;
}

export const benchmark: Benchmark = {
  title: "The journal, with values of 256 B",
  async run({ quick }): Promise<Figure[]> {
    return [
      await building(quick ? 20_000 : 1_000_000),
      ...await following(quick ? 2 : 6, quick ? 2 : 10),
      ...await destroying(),
    ];
  },
};
