import { startCluster } from "../../../tests/support/cluster.ts";
import { mustRun } from "../../../tests/support/process.ts";
import { quorateBinary } from "../../../tests/support/quorate.ts";
import type { Benchmark, Figure } from "../figure.ts";
import { Samples } from "../samples.ts";

async function measure(tls: boolean, rounds: number): Promise<Figure> {
  await using cluster = await startCluster({ tls });
  const programs = { quorate: quorateBinary(), etcdctl: cluster.release.etcdctl };
  const samples = new Samples();
  // Round 0 fills the caches.
  for (let round = 0; round <= rounds; round++) {
    for (const [name, program] of Object.entries(programs)) {
      const startedAt = performance.now();
      await mustRun(program, ["member", "list", ...cluster.quorateFlags], { env: { QUORATE_PRESET: "none" } });
      if (round > 0) samples.add([name], performance.now() - startedAt);
    }
  }
  const ratio = samples.median("quorate") / samples.median("etcdctl");
  return {
    measure: `member list, ${tls ? "mutual TLS" : "plain"}`,
    quorate: `${Math.round(samples.median("quorate"))} ms`,
    peers: { etcdctl: `${Math.round(samples.median("etcdctl"))} ms` },
    target: `at most 4 times etcdctl's (is ${ratio.toFixed(1)})`,
    met: ratio <= 4,
  };
}

export const benchmark: Benchmark = {
  title: "A whole command, from start to exit: median",
  run: async ({ quick }) => [await measure(false, quick ? 3 : 21), await measure(true, quick ? 3 : 21)],
};
