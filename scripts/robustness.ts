// Runs etcd's own robustness traffic and checker through proxies under faults. See docs/development/testing.md.
import { parseArgs } from "node:util";
import { parseCount } from "../lib/core/units.ts";
import { orUsage, prepare, requireNamespace } from "./chaos/launch.ts";
import { runRobustness } from "./chaos/robustness.ts";
import { type LanePlan, MEMBER_FAULTS, planLane, PROXY_FAULTS, seededRandom } from "./chaos/schedule.ts";
import { tool } from "./tools/tool.ts";

/** The checker searches for an order of all calls, and each one that has failed widens the search. So a round is short. */
const ROUND_MS = 10_000;
const LANES: LanePlan[] = [
  { actions: MEMBER_FAULTS, pauseMs: [500, 2500], holdMs: [500, 3000] },
  { actions: PROXY_FAULTS, pauseMs: [2000, 9000], holdMs: [0, 1000] },
];

const { rounds, seed } = orUsage("deno task robustness [--rounds N] [--seed N]", () => {
  const { values } = parseArgs({
    args: Deno.args,
    options: { rounds: { type: "string", default: "10" }, seed: { type: "string", default: "1" } },
  });
  return { rounds: parseCount(values.rounds, 1, 10_000), seed: parseCount(values.seed, 0, 2 ** 32 - 1) };
});

await tool("robustness");
await prepare();
await requireNamespace();
let passed = true;
for (let round = 0; round < rounds; round++) {
  const traffic = round % 2 === 0 ? "etcd" : "kubernetes";
  const lanes = LANES.map((plan, index) => planLane(plan, seededRandom(seed, round * LANES.length + index), ROUND_MS));
  const { faults, successes, failures, events, problems, evidence } = await runRobustness({
    traffic,
    durationMs: ROUND_MS,
    lanes,
  });
  const counts = `${faults} faults, ${successes} calls answered, ${failures} failed, ${events} watch events`;
  console.log([`${traffic}: ${counts}: ${evidence ? `FAILED; see ${evidence}` : "passed"}`, ...problems].join("\n  "));
  passed &&= problems.length === 0;
}
Deno.exit(passed ? 0 : 1);
