// Runs quorate under random faults and checks the recorded history. See docs/development/testing.md.
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";
import { parseCount } from "../lib/core/units.ts";
import { lastLines, spawn } from "../tests/rig/process.ts";
import { minutesToMs, orUsage, prepare, requireNamespace } from "./chaos/launch.ts";
import { MEMBER_BUGS, NODE_BUGS, PLANTED_BUGS, type PlantedBug } from "./chaos/planted.ts";
import { type Outcome, runChaos } from "./chaos/run.ts";
import { planSchedule } from "./chaos/schedule.ts";
import { summarize } from "./chaos/verdict.ts";
import { parseSeries } from "./tools/etcd.ts";

const USAGE = "deno task chaos [--seed N | --seeds A-B [--jobs J]] " +
  "[--nodes] [--minutes M] [--etcd 3.7] [--plant BUG]... [--keep] [--json]";
const MAX_SEED = 2 ** 32 - 1;

const options = orUsage(USAGE, () => {
  const { values } = parseArgs({
    args: Deno.args,
    options: {
      seed: { type: "string" },
      seeds: { type: "string" },
      jobs: { type: "string", default: "1" },
      minutes: { type: "string", default: "3" },
      etcd: { type: "string" },
      plant: { type: "string", multiple: true, default: [] },
      nodes: { type: "boolean" },
      keep: { type: "boolean" },
      json: { type: "boolean" },
    },
  });
  if (values.seed && values.seeds) throw new Error("give --seed or --seeds, not both");
  // The runs of several seeds, and the run inside the namespace, inherit it.
  if (values.etcd) Deno.env.set("QUORATE_TEST_ETCD", parseSeries(values.etcd));
  const range = values.seeds?.split("-") ?? [values.seed ?? "1"];
  if (values.seeds !== undefined && range.length !== 2) throw new Error("--seeds takes a range, such as 1-20");
  const first = parseCount(range[0], 0, MAX_SEED);
  const unknown = values.plant.find((name) => !Object.hasOwn(PLANTED_BUGS, name));
  if (unknown !== undefined) throw new Error(`--plant takes one of ${Object.keys(PLANTED_BUGS).join(", ")}`);
  const idle = values.plant.find((name) => (values.nodes ? MEMBER_BUGS : NODE_BUGS).includes(name as PlantedBug));
  if (idle) throw new Error(`${idle} can be planted only ${values.nodes ? "without" : "with"} --nodes`);
  return {
    ...values,
    first,
    last: parseCount(range.at(-1)!, first, MAX_SEED),
    jobs: parseCount(values.jobs, 1, 64),
    durationMs: minutesToMs(values.minutes),
    planted: values.plant as PlantedBug[],
  };
});

function headline({ seed, violations, evidence }: Outcome): string {
  const result = violations.length === 0 ? "passed" : `FAILED, first by ${violations[0].checker}`;
  return `seed ${seed} ${result}${evidence ? `; see ${evidence}` : ""}`;
}

/** Runs this script for one seed, which makes a namespace of its own. */
async function runApart(seed: number): Promise<Outcome> {
  const switches = (["keep", "nodes"] as const).filter((name) => options[name]).map((name) => `--${name}`);
  const flags = [`--seed=${seed}`, `--minutes=${options.minutes}`, "--json", ...switches];
  const args = ["run", "-A", fileURLToPath(import.meta.url), ...flags, ...options.planted.map((b) => `--plant=${b}`)];
  const { code, stdout, stderr } = await spawn(Deno.execPath(), args, { env: Deno.env.toObject() }).exit;
  if (stdout.startsWith("{")) return JSON.parse(stdout).runs[0];
  const message = `seed ${seed} ended with exit ${code} and no verdict: ${lastLines(stderr, 20)}`;
  const counts = { faults: {}, operations: {}, commands: {}, checked: {} };
  return { seed, counts, violations: [{ checker: "run", message }] };
}

const runs: Outcome[] = [];
function finished(outcome: Outcome): void {
  runs.push(outcome);
  console.error(headline(outcome));
}

await prepare();
if (options.seeds === undefined) {
  await requireNamespace();
  finished(await runChaos(planSchedule(options.first, options.durationMs, options.nodes), options));
} else {
  for (const signal of ["SIGINT", "SIGTERM"] as const) Deno.addSignalListener(signal, () => Deno.exit(130));
  let next = options.first;
  await Promise.all(Array.from({ length: options.jobs }, async () => {
    while (next <= options.last) finished(await runApart(next++));
  }));
}
const failed = runs.filter(({ violations }) => violations.length > 0).length;
const total = `seeds       ${runs.length - failed} passed, ${failed} failed`;
console.log(options.json ? JSON.stringify({ runs }) : `${summarize(runs)}\n${total}`);
Deno.exit(failed === 0 ? 0 : 1);
