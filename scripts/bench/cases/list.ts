import { statSync } from "node:fs";
import { formatSize } from "../../../lib/core/units.ts";
import { fill } from "../../../tests/rig/client.ts";
import { startCluster } from "../../../tests/rig/cluster.ts";
import { quorateBinary } from "../../../tests/rig/quorate.ts";
import type { Benchmark, Figure } from "../figure.ts";
import { Samples } from "../samples.ts";
import { type Cost, costOf } from "../usage.ts";

const VALUE_BYTES = 256;

async function measure(argv: string[], output: string, keys: number): Promise<Cost> {
  const cost = await costOf(["sh", "-c", 'exec "$@" > "$0"', output, ...argv]);
  if (statSync(output).size < keys * VALUE_BYTES) throw new Error(`${argv[0]} listed too little`);
  return cost;
}

async function run({ quick }: { quick: boolean }): Promise<Figure[]> {
  const many = quick ? 50_000 : 500_000;
  const few = many / 10;
  await using cluster = await startCluster({ size: 1, tls: true, noFsync: true });
  const samples = new Samples();
  const output = cluster.folder.file("listing");
  for (const keys of [few, many]) {
    const prefix = `/registry/pods/${keys}/`;
    await fill(cluster, keys * VALUE_BYTES, { prefix, valueBytes: VALUE_BYTES });
    const programs = {
      quorate: [quorateBinary(), "kv", "list", prefix],
      etcdctl: [cluster.release.etcdctl, "get", "--prefix", prefix, "--command-timeout=120s"],
    };
    for (let round = 0; round < (quick ? 1 : 5); round++) {
      for (const [name, argv] of Object.entries(programs)) {
        const { ms, peak } = await measure([...argv, ...cluster.quorateFlags], output, keys);
        samples.add([name, "ms", `${keys}`], ms);
        samples.add([name, "peak", `${keys}`], peak);
      }
    }
  }
  const row = (measure: string, what: string, keys: number, show: (value: number) => string): Figure => ({
    measure: `${measure}, ${keys.toLocaleString("en")} keys`,
    quorate: show(samples.median("quorate", what, `${keys}`)),
    peers: { etcdctl: show(samples.median("etcdctl", what, `${keys}`)) },
  });
  const seconds = (ms: number): string => `${(ms / 1000).toFixed(2)} s`;
  const slower = samples.median("quorate", "ms", `${many}`) / samples.median("etcdctl", "ms", `${many}`);
  const growth = samples.median("quorate", "peak", `${many}`) / samples.median("quorate", "peak", `${few}`);
  return [
    row("time", "ms", few, seconds),
    {
      ...row("time", "ms", many, seconds),
      target: `at most 1.5 times etcdctl's (is ${slower.toFixed(2)})`,
      met: slower <= 1.5,
    },
    row("peak memory", "peak", few, formatSize),
    {
      ...row("peak memory", "peak", many, formatSize),
      target: `within 10% of that for a tenth of the keys (is ${growth.toFixed(2)} times)`,
      met: growth <= 1.1,
    },
  ];
}

export const benchmark: Benchmark = {
  title: `Listing keys with random values of ${VALUE_BYTES} bytes to a file, over mutual TLS: median`,
  run,
};
