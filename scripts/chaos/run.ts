// One chaos run, from an empty folder to a verdict. It must be inside a network namespace of its own.
import { messageOf } from "../../lib/core/errors.ts";
import { after, scope } from "../../lib/sys/time.ts";
import { until } from "../../tests/rig/wait.ts";
import { keepEvidence } from "./evidence.ts";
import { playMembers } from "./members/play.ts";
import { playNodes } from "./nodes/play.ts";
import type { PlantedBug } from "./planted.ts";
import { closeRecord, keepCompacting } from "./record.ts";
import type { Play, Scene } from "./scene.ts";
import { type Schedule, seededRandom } from "./schedule.ts";
import { judge, summarize, type Verdict } from "./verdict.ts";
import { holdLeases, readAndWrite, visit, watchAll } from "./workload.ts";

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

const CLIENTS_PER_PROXY = 2;

async function requireWrites(scene: Scene): Promise<void> {
  const calmSince = scene.now();
  for (const { name } of scene.entrances) {
    await until(
      `a write through ${name} after the faults`,
      () =>
        scene.history.operations.some(({ revision, start, value }) =>
          revision !== undefined && start > calmSince && value!.startsWith(name)
        ),
    );
  }
}

async function runPlay(
  { scene, perform, recover, conclude }: Play,
  { seed, durationMs, lanes }: Schedule,
): Promise<void> {
  const note = (error: unknown): void => void scene.history.mishaps.push(messageOf(error));
  using writing = scope(undefined);
  using watching = scope(undefined);
  const watchers = scene.entrances.map((proxy) => watchAll(scene, proxy, watching.signal));
  const clients = scene.entrances.flatMap((proxy, proxyIndex) => [
    visit(scene, proxy, writing.signal),
    holdLeases(scene, proxy, writing.signal),
    ...Array.from({ length: CLIENTS_PER_PROXY }, (_, index) => {
      const random = seededRandom(seed, lanes.length + proxyIndex * CLIENTS_PER_PROXY + index);
      return readAndWrite(scene, proxy, { name: `${proxy.name}.${index}`, random, signal: writing.signal });
    }),
  ]);
  const underWay = (): boolean => scene.history.watchers.every(({ received }) => received.length > 0);
  await until("a first event through each proxy", underWay).catch(note);
  clients.push(keepCompacting(scene, writing.signal));
  const cancelEnd = after(durationMs, () => scene.end());
  await Promise.all(lanes.map((steps) => scene.runLane(steps, perform)));
  cancelEnd();
  await recover().then(() => requireWrites(scene)).catch(note);
  writing.abort();
  await Promise.all(clients);
  await closeRecord(scene).then(conclude).catch(note);
  watching.abort();
  await Promise.all(watchers);
}

export async function runChaos(schedule: Schedule, { planted, artifacts, keep }: RunOptions = {}): Promise<Outcome> {
  const { seed, tls, nodes, disks = false } = schedule;
  const play = await (nodes ? playNodes(nodes, disks, planted) : playMembers({ tls, planted }));
  await using scene = play.scene;
  await runPlay(play, schedule);
  const verdict = judge(scene.history);
  if (verdict.violations.length === 0 && !keep) return { seed, ...verdict };
  const files = {
    "verdict.txt": `${summarize([verdict])}\nload        ${Deno.loadavg().map((load) => load.toFixed(1)).join(" ")}\n`,
    "schedule.json": JSON.stringify({ planted, etcd: scene.etcdVersion, ...schedule }),
  };
  return { seed, ...verdict, evidence: keepEvidence(scene, `chaos-seed-${seed}`, files, artifacts) };
}
