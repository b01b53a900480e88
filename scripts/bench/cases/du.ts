import { formatSize } from "../../../lib/core/units.ts";
import { fill, startGrpcWriter } from "../../../tests/rig/client.ts";
import { startCluster } from "../../../tests/rig/cluster.ts";
import { quorateBinary } from "../../../tests/rig/quorate.ts";
import type { Benchmark, Figure } from "../figure.ts";
import { Samples } from "../samples.ts";
import { costOf } from "../usage.ts";

const VALUE_BYTES = 256;
const PREFIX = "/registry/pods/default/";
const WAYS: Record<string, string[]> = { "du": [], "du --estimate": ["--estimate"] };

async function run({ quick }: { quick: boolean }): Promise<Figure[]> {
  const keys = quick ? 50_000 : 1_000_000;
  // With one member, the writes go to the very member that is read.
  await using cluster = await startCluster({ size: 1, tls: true });
  await fill(cluster, keys * VALUE_BYTES, { prefix: PREFIX, valueBytes: VALUE_BYTES });
  await using writer = startGrpcWriter(cluster.endpoints, { tls: cluster.tls, pauseMs: 5 });
  await writer.waitForWrites(100);
  const slowestWriteIn = async (work: () => Promise<unknown>): Promise<number> => {
    const first = writer.acknowledged.length;
    await work();
    await writer.waitForWrites(1);
    if (writer.failures.length > 0) throw new Error(`a write failed: ${writer.failures[0].error}`);
    return writer.acknowledged.slice(first).reduce((most, { latencyMs }) => Math.max(most, latencyMs), 0);
  };
  const output = cluster.folder.file("report");
  const samples = new Samples();
  for (let round = 0; round < (quick ? 1 : 5); round++) {
    samples.add(["alone", "stall"], await slowestWriteIn(() => writer.waitForWrites(500)));
    for (const [way, flags] of Object.entries(WAYS)) {
      const argv = [quorateBinary(), "du", "--json", ...flags, ...cluster.quorateFlags];
      const stallMs = await slowestWriteIn(async () => {
        const { ms, peak } = await costOf(["sh", "-c", 'exec "$@" > "$0"', output, ...argv]);
        samples.add([way, "ms"], ms);
        samples.add([way, "peak"], peak);
      });
      samples.add([way, "stall"], stallMs);
      const { history, prefixes } = JSON.parse(Deno.readTextFileSync(output));
      if (prefixes[0].keys !== keys) throw new Error(`${way} counted ${prefixes[0].keys} keys`);
      if (flags.length === 0 && history !== "counted") throw new Error("du could not take a snapshot");
    }
  }
  const alone = { "no command": `${samples.median("alone", "stall").toFixed(0)} ms` };
  return Object.keys(WAYS).flatMap((way): Figure[] => {
    const [ms, peak, stall] = ["ms", "peak", "stall"].map((what) => samples.median(way, what));
    const measure = (what: string): string => `${way}: ${what}, ${keys.toLocaleString("en")} keys`;
    return [
      { measure: measure("time"), quorate: `${(ms / 1000).toFixed(1)} s`, peers: {} },
      {
        measure: measure("peak memory"),
        quorate: formatSize(peak),
        peers: {},
        target: "under 200 MB",
        met: peak < 200e6,
      },
      {
        measure: measure("slowest write meanwhile"),
        quorate: `${stall.toFixed(0)} ms`,
        peers: alone,
        target: "at most 100 ms",
        met: stall <= 100,
      },
    ];
  });
}

export const benchmark: Benchmark = {
  title: `du on a live member with values of ${VALUE_BYTES} bytes, over mutual TLS, beside a steady writer: median`,
  run,
};
