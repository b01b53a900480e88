import { rmSync } from "node:fs";
import { formatSize } from "../../../lib/core/units.ts";
import { fill } from "../../../tests/rig/client.ts";
import { startCluster } from "../../../tests/rig/cluster.ts";
import { quorate, quorateBinary } from "../../../tests/rig/quorate.ts";
import { startS3 } from "../../../tests/rig/s3.ts";
import type { Benchmark, Figure } from "../figure.ts";
import { Samples } from "../samples.ts";
import { type Cost, costOf } from "../usage.ts";

const MEMORY_LIMIT_BYTES = 200e6;
const TIME_LIMIT = 1.2;
// With the rig's values, etcd's file is about this much larger than they are.
const OVERHEAD = 1.12;

const seconds = (ms: number): string => `${(ms / 1000).toFixed(2)} s`;

function memoryFigure(what: string, { ms, peak }: Cost, peers: Record<string, string> = {}): Figure {
  return {
    measure: `peak memory, ${what}`,
    quorate: `${formatSize(peak)} (in ${seconds(ms)})`,
    peers,
    target: `under ${formatSize(MEMORY_LIMIT_BYTES)}`,
    met: peak < MEMORY_LIMIT_BYTES,
  };
}

export const benchmark: Benchmark = {
  title: "Saving a snapshot, over mutual TLS, of values that do not compress",
  async run({ quick }): Promise<Figure[]> {
    const [small, usual, large] = [200e6, 500e6, 2000e6].map((bytes) => quick ? bytes / 50 : bytes);
    await using cluster = await startCluster({ size: 1, tls: true, noFsync: true, quotaBytes: 8e9 });
    await using s3 = await startS3();
    const folder = cluster.folder.file("backups");
    const growTo = async (bytes: number): Promise<string> => {
      const size = async (): Promise<number> => (await cluster.members[0].metric("etcd_mvcc_db_total_size_in_bytes"))!;
      for (let round = 0; await size() < bytes; round++) {
        await fill(cluster, Math.max(1e6, (bytes - await size()) / OVERHEAD), { prefix: `/fill/${bytes}/${round}/` });
      }
      return formatSize(await size());
    };
    const intoFolder = (argv: string[]): Promise<Cost> => {
      Deno.mkdirSync(folder);
      return costOf([...argv, ...cluster.quorateFlags]).finally(() => rmSync(folder, { recursive: true }));
    };
    const save = [quorateBinary(), "snapshot", "save"];
    const others = async (size: string): Promise<Figure[]> => [
      memoryFigure(`${size}, --compress`, await intoFolder([...save, folder, "--compress"])),
      memoryFigure(`${size}, to S3`, await costOf([...save, "s3://backups/bench", ...cluster.quorateFlags], s3.env)),
    ];
    // The first run unpacks the program.
    await quorate(["--version"]);

    const figures = [memoryFigure(await growTo(small), await intoFolder([...save, folder]))];
    const size = await growTo(usual);
    const samples = new Samples();
    const programs = {
      etcdctl: [cluster.release.etcdctl, "snapshot", "save", `${folder}/etcd.db`],
      quorate: [...save, folder],
    };
    for (let round = 0; round < (quick ? 1 : 5); round++) {
      for (const [name, argv] of Object.entries(programs)) {
        for (const [what, value] of Object.entries(await intoFolder(argv))) samples.add([name, what], value);
      }
    }
    const [ms, theirMs] = [samples.median("quorate", "ms"), samples.median("etcdctl", "ms")];
    figures.push(
      {
        measure: `time, ${size}`,
        quorate: seconds(ms),
        peers: { etcdctl: seconds(theirMs) },
        target: `at most ${TIME_LIMIT} times etcdctl's (is ${(ms / theirMs).toFixed(2)})`,
        met: ms <= TIME_LIMIT * theirMs,
      },
      memoryFigure(size, { ms, peak: samples.worst("quorate", "peak") }, {
        etcdctl: formatSize(samples.worst("etcdctl", "peak")),
      }),
      ...await others(size),
    );
    const largeSize = await growTo(large);
    return [...figures, memoryFigure(largeSize, await intoFolder([...save, folder])), ...await others(largeSize)];
  },
};
