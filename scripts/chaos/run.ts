// One chaos run, from an empty folder to a verdict. It must be inside a network namespace of its own.
import { messageOf } from "../../lib/core/errors.ts";
import { after, scope } from "../../lib/sys/time.ts";
import { until } from "../../tests/rig/wait.ts";
import { keepEvidence } from "./evidence.ts";
import { disturbMember, disturbProxy, requireRunning, revive } from "./faults.ts";
import { Operator } from "./operator.ts";
import type { PlantedBug } from "./planted.ts";
import { MEMBER_FAULTS, PROXY_FAULTS, type Schedule, seededRandom, type Step } from "./schedule.ts";
import { type Stage, startStage } from "./stage.ts";
import { performTask, VOTERS } from "./tasks.ts";
import { judge, summarize, type Verdict } from "./verdict.ts";
import { PREFIX, readAndWrite, visit, watchAll } from "./workload.ts";

export interface RunOptions {
  planted?: PlantedBug[];
  /** Where a failed run keeps its evidence. Default: .artifacts in the repository. */
  artifacts?: string;
  /** Keep the evidence of a run that passes, too. */
  keep?: boolean;
}

export interface Outcome extends Verdict {
  seed: number;
  /** The folder with the run's schedule, history and logs. */
  evidence?: string;
}

const PROXIES = 3;
const CLIENTS_PER_PROXY = 2;

function isOneOf<T extends string>(names: readonly T[], name: string): name is T {
  return names.includes(name as T);
}

function perform(stage: Stage, step: Step): Promise<void> {
  const { action } = step;
  if (isOneOf(MEMBER_FAULTS, action)) return disturbMember(stage, action, step);
  if (isOneOf(PROXY_FAULTS, action)) return disturbProxy(stage, action, step);
  return performTask(stage, action, step);
}

/** With the faults over, every proxy must carry writes again and no reservation may be left. */
async function requireRecovery(stage: Stage): Promise<void> {
  const { monitor, history } = stage;
  const calmSince = stage.now();
  for (const member of monitor.voters) await revive(stage, member);
  for (const proxy of stage.proxies) {
    requireRunning(proxy);
    await until(
      `a write through ${proxy.name} after the faults`,
      () =>
        history.operations.some(({ revision, start, value }) =>
          revision !== undefined && start > calmSince && value!.startsWith(proxy.name)
        ),
    );
  }
  // The reservation of a command that lost its quorum lasts until its lease runs out.
  await until("the last reservation to end", async () => {
    const { code, output } = await new Operator(stage).run("maintenance list", ["--json", "--quiet"]);
    if (code !== 0) return false;
    const { localView, reservations } = JSON.parse(output);
    return !localView && reservations.length === 0;
  }, { timeoutMs: 90_000, intervalMs: 2000, detail: () => history.commands.at(-1)!.output });
}

/** Reads etcd's own record up to a last write, and gives the watchers time to get that far. */
async function closeRecord({ monitor, history }: Stage): Promise<void> {
  const last = await until("a last write", () => monitor.client.put(`${PREFIX}end`, crypto.randomUUID()));
  const reached = (changes: { revision: number }[]): boolean => changes.some(({ revision }) => revision >= last);
  using record = await monitor.client.watch(PREFIX, { fromRevision: 1 });
  await until("etcd's record of the changes", () => reached(record.events));
  // One that never gets there is for the checker to report.
  await until("the watchers", () => history.watchers.every(({ received }) => reached(received))).catch(() => {});
  history.changes = record.events.filter(({ revision }) => revision <= last);
  history.watchers = history.watchers.map(({ proxy, received }) => ({
    proxy,
    received: received.filter(({ revision }) => revision <= last),
  }));
}

async function play(stage: Stage, { seed, durationMs, lanes }: Schedule): Promise<void> {
  const note = (error: unknown): void => void stage.history.mishaps.push(messageOf(error));
  using writing = scope(undefined);
  using watching = scope(undefined);
  const watchers = stage.proxies.map((proxy) => watchAll(stage, proxy, watching.signal));
  const clients = stage.proxies.flatMap((proxy, proxyIndex) => [
    visit(stage, proxy, writing.signal),
    ...Array.from({ length: CLIENTS_PER_PROXY }, (_, index) => {
      const random = seededRandom(seed, lanes.length + proxyIndex * CLIENTS_PER_PROXY + index);
      return readAndWrite(stage, proxy, { name: `${proxy.name}.${index}`, random, signal: writing.signal });
    }),
  ]);
  const underWay = (): boolean => stage.history.watchers.every(({ received }) => received.length > 0);
  await until("a first event through each proxy", underWay).catch(note);
  const cancelEnd = after(durationMs, () => stage.end());
  await Promise.all(lanes.map((steps) => stage.runLane(steps, (step) => perform(stage, step))));
  cancelEnd();
  await requireRecovery(stage).catch(note);
  writing.abort();
  await Promise.all(clients);
  await closeRecord(stage).catch(note);
  watching.abort();
  await Promise.all(watchers);
}

export async function runChaos(schedule: Schedule, { planted, artifacts, keep }: RunOptions = {}): Promise<Outcome> {
  const { seed, tls } = schedule;
  await using stage = await startStage({ members: VOTERS, proxies: PROXIES, tls, planted });
  await play(stage, schedule);
  const verdict = judge(stage.history);
  if (verdict.violations.length === 0 && !keep) return { seed, ...verdict };
  const files = {
    "verdict.txt": `${summarize([verdict])}\nload        ${Deno.loadavg().map((load) => load.toFixed(1)).join(" ")}\n`,
    "schedule.json": JSON.stringify({ planted, etcd: stage.cluster.release.version, ...schedule }),
  };
  return { seed, ...verdict, evidence: keepEvidence(stage, `chaos-seed-${seed}`, files, artifacts) };
}
