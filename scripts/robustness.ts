// Runs etcd's own robustness traffic and checker through proxies under faults. See docs/testing.md.
import { parseArgs } from "node:util";
import { parseCount } from "../lib/core/units.ts";
import { minutesToMs, orUsage, prepare, requireNamespace } from "./chaos/launch.ts";
import { runRobustness } from "./chaos/robustness.ts";
import { type LanePlan, MEMBER_FAULTS, planLane, PROXY_FAULTS, seededRandom } from "./chaos/schedule.ts";
import { tool } from "./tools/tool.ts";

const LANES: LanePlan[] = [
  { actions: MEMBER_FAULTS, pauseMs: [500, 3000], holdMs: [1000, 5000] },
  // A second fault among three members takes the quorum away.
  { actions: ["kill", "freeze"], pauseMs: [15_000, 25_000], holdMs: [500, 2000] },
  { actions: PROXY_FAULTS, pauseMs: [3000, 8000], holdMs: [0, 2000] },
];

const { durationMs, seed } = orUsage("deno task robustness [--minutes M] [--seed N]", () => {
  const { values } = parseArgs({
    args: Deno.args,
    options: { minutes: { type: "string", default: "1" }, seed: { type: "string", default: "1" } },
  });
  return { durationMs: minutesToMs(values.minutes), seed: parseCount(values.seed, 0, 2 ** 32 - 1) };
});

await tool("robustness");
await prepare();
await requireNamespace();
let passed = true;
for (const [round, traffic] of (["etcd", "kubernetes"] as const).entries()) {
  const lanes = LANES.map((plan, index) =>
    planLane(plan, seededRandom(seed, round * LANES.length + index), durationMs)
  );
  const { faults, successes, failures, events, problems, evidence } = await runRobustness({
    traffic,
    durationMs,
    lanes,
  });
  const counts = `${faults} faults, ${successes} calls answered, ${failures} failed, ${events} watch events`;
  console.log([`${traffic}: ${counts}: ${evidence ? `FAILED; see ${evidence}` : "passed"}`, ...problems].join("\n  "));
  passed &&= problems.length === 0;
}
Deno.exit(passed ? 0 : 1);
