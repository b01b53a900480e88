// Runs one proxy under connection churn and faults, and judges that it does not grow. See docs/development/testing.md.
import { join } from "node:path";
import { parseArgs } from "node:util";
import { messageOf } from "../lib/core/errors.ts";
import { parseCount } from "../lib/core/units.ts";
import type { ProxyStatus } from "../lib/proxy/admin/status.ts";
import { after, sleep, sleepUnlessAborted } from "../lib/sys/time.ts";
import { startGrpcWriter } from "../tests/rig/client.ts";
import { shellQuote } from "../tests/rig/process.ts";
import type { RunningProxy } from "../tests/rig/proxy.ts";
import { waitAllHealthy } from "../tests/rig/proxy-view.ts";
import { type TempFolder, tempFolder } from "../tests/rig/temp.ts";
import { until } from "../tests/rig/wait.ts";
import { RUNTIME_FLAGS } from "./build/runtime-flags.ts";
import { keepEvidence } from "./chaos/evidence.ts";
import { disturbMember, requireRunning } from "./chaos/members/faults.ts";
import { minutesToMs, orUsage, prepare, requireNamespace } from "./chaos/launch.ts";
import { type LanePlan, MEMBER_FAULTS, type MemberFault, planLane, seededRandom } from "./chaos/schedule.ts";
import { type Stage, startStage } from "./chaos/members/stage.ts";
import { churn } from "./soak/churn.ts";
import { atRest, isFlat, type Sample, trends } from "./soak/flatness.ts";
import { repositoryRoot } from "./tools/store.ts";

const SAMPLES = 120;
// Long enough for every probe to have dialled again, and every drained socket to have closed.
const SETTLE_MS = 10_000;
const LANES: LanePlan[] = [
  { actions: MEMBER_FAULTS, pauseMs: [3000, 8000], holdMs: [1000, 6000] },
  // A second fault among three members is an outage, where the log and the clients' queue must stay bounded.
  { actions: ["kill", "freeze"], pauseMs: [30_000, 50_000], holdMs: [3000, 8000] },
];

const { durationMs, seed, keep } = orUsage("deno task soak [--minutes M] [--seed N] [--keep]", () => {
  const { values } = parseArgs({
    args: Deno.args,
    options: {
      minutes: { type: "string", default: "30" },
      seed: { type: "string", default: "1" },
      keep: { type: "boolean" },
    },
  });
  return { durationMs: minutesToMs(values.minutes), seed: parseCount(values.seed, 0, 2 ** 32 - 1), keep: values.keep };
});

function descriptorsOf({ pid }: { pid: number }): number {
  return [...Deno.readDirSync(`/proc/${pid}/fd`)].length;
}

/** With every member healthy and no client, the count has no noise, so even a slow leak shows. */
async function descriptorsAtRest({ cluster, proxies: [{ process: proxy }] }: Stage): Promise<number> {
  await waitAllHealthy(proxy, cluster.members);
  await until("the clients to leave", async () => (await proxy.status<ProxyStatus>()).connections === 0);
  await sleep(SETTLE_MS);
  return descriptorsOf(proxy);
}

async function sample({ child }: RunningProxy, atMs: number): Promise<Sample> {
  const status = Deno.readTextFileSync(`/proc/${child.pid}/status`);
  const { length } = child.stdout();
  child.signal("SIGUSR2");
  const [, heap] = await child.waitFor("the heap's size", () => /heap (\d+)\n/.exec(child.stdout().slice(length)));
  return {
    atMs,
    residentBytes: Number(status.match(/^VmRSS:\s*(\d+) kB/m)![1]) * 1024,
    heapBytes: Number(heap),
    descriptors: descriptorsOf(child),
    logLines: child.stderr().split("\n").length - 1,
  };
}

/** The binary takes no flags for its runtime, so the proxy runs from the source. */
function probedQuorate(folder: TempFolder): string {
  const [probe, main] = ["scripts/soak/heap-probe.ts", "main.ts"].map((path) => join(repositoryRoot, path));
  const command = [Deno.execPath(), "run", "--quiet", ...RUNTIME_FLAGS, "--preload", probe, main];
  return folder.write("quorate", `#!/bin/sh\nexec ${command.map(shellQuote).join(" ")} "$@"\n`, 0o755);
}

/** Returns the lines of the report. Whatever is wrong goes into the history's mishaps. */
async function soak(stage: Stage, samples: Sample[]): Promise<string[]> {
  const { history, proxies: [proxy] } = stage;
  const before = await descriptorsAtRest(stage);
  await using writer = startGrpcWriter(proxy.process.url, { pauseMs: 100, timeoutMs: 2000 });
  const churning = churn(proxy.process, seededRandom(seed, LANES.length), stage.ending);
  const lanes = LANES.map((plan, index) =>
    stage.runLane(
      planLane(plan, seededRandom(seed, index), durationMs),
      (step) => disturbMember(stage, step.action as MemberFault, step),
    )
  );
  const cancelEnd = after(durationMs, () => stage.end());
  while (await sleepUnlessAborted(durationMs / SAMPLES, stage.ending) && proxy.process.child.running) {
    samples.push(await sample(proxy.process, stage.now()));
  }
  cancelEnd();
  stage.end();
  const [{ opened, answered }] = await Promise.all([churning, ...lanes]);
  requireRunning(proxy);
  // A proxy that serves nobody is flat too.
  await writer.waitForWrites(10);
  if (answered < opened / 10) history.mishaps.push(`only ${answered} of ${opened} connections had an answer`);
  await writer.stop();
  const found = [...trends(samples), atRest(before, await descriptorsAtRest(stage))];
  history.mishaps.push(...found.filter((trend) => !isFlat(trend)).map(({ name }) => `not flat: ${name}`));
  const row = (name: string, cells: string[]): string => name.padEnd(20) + cells.map((c) => c.padStart(14)).join("");
  return [
    `${history.faults.length} faults, ${opened} connections, ${writer.acknowledged.length} writes`,
    row("", ["early", "late", "limit"]),
    ...found.map(({ name, early, late, limit }) => row(name, [early, late, limit].map((value) => value.toFixed(1)))),
  ];
}

async function main(): Promise<number> {
  using folder = tempFolder();
  await using stage = await startStage({ members: 3, proxies: 1, tls: false, binary: probedQuorate(folder) });
  const { mishaps } = stage.history;
  const samples: Sample[] = [];
  const lines = await soak(stage, samples).catch((error) => {
    mishaps.push(messageOf(error));
    return [];
  });
  const report = [...lines, ...mishaps, mishaps.length === 0 ? "soak passed" : "soak FAILED"].join("\n");
  console.log(report);
  if (mishaps.length > 0 || keep) {
    const files = { "verdict.txt": `${report}\n`, "samples.json": JSON.stringify(samples) };
    console.log(`see ${keepEvidence(stage, `soak-seed-${seed}`, files)}`);
  }
  return mishaps.length === 0 ? 0 : 1;
}

await prepare();
await requireNamespace();
Deno.exit(await main());
