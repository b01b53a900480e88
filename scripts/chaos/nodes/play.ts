// A run on managed nodes, which restart, change their CA and replace their members by themselves.
import { join } from "node:path";
import { FATAL_DAMAGES, forgetRepairs } from "../../../tests/rig/damage.ts";
import type { Machine } from "../../../tests/rig/nodes.ts";
import { until } from "../../../tests/rig/wait.ts";
import { requireNoReservation } from "../commands.ts";
import type { PlantedBug } from "../planted.ts";
import type { Play } from "../scene.ts";
import { isOneOf, NODE_FAULTS, type NodeTask, type Step } from "../schedule.ts";
import { LOOK_MS, recordStops, restoreFromJournal } from "./records.ts";
import { nodeFlags, type NodeStage, startNodeStage } from "./stage.ts";

const SQUEEZE_TIMEOUT_MS = 5000;
const LONG_TIMEOUT_MS = 45_000;
const CALM_TIMEOUT_MS = 180_000;

async function leave(stage: NodeStage, machine: Machine): Promise<void> {
  const { id: memberId } = machine;
  const { name: command, code, start } = await stage.run(machine, "node leave");
  let left = code === 0;
  // One that failed may have removed the member, and only a rerun finishes that.
  await until(`${machine.name} to stay or to finish leaving`, async () => {
    if (left) return true;
    await stage.monitor.refresh();
    return stage.monitor.isListed(machine) || (left = (await stage.run(machine, "node leave")).code === 0);
  }, { timeoutMs: CALM_TIMEOUT_MS });
  if (left) stage.history.reductions.push({ kind: "remove", command, memberId, start, end: stage.now() });
}

/** That member never comes back: the node joins as a new one. */
async function loseMember(stage: NodeStage, { id }: Machine, kind: string, lose: () => Promise<void>): Promise<void> {
  await lose();
  stage.history.faults.push({ kind, target: id, effect: "down", start: stage.now(), end: Number.MAX_SAFE_INTEGER });
}

function performTask(stage: NodeStage, task: NodeTask, step: Step): Promise<void> {
  const { fleet, site } = stage;
  const joinAgain = async (machine: Machine): Promise<void> => {
    await stage.hold(step.holdMs);
    site.boot(machine, () => machine.up(site.machines, ...nodeFlags(fleet)));
  };
  const tasks: Record<NodeTask, (machine: Machine) => Promise<unknown>> = {
    "wipe": (machine) =>
      stage.holding(machine, "wipe", true, async () => {
        await loseMember(stage, machine, "wipe", () => site.wipe(machine));
        await joinAgain(machine);
      }),
    "damage": (machine) =>
      stage.holding(machine, "damage", true, async () => {
        await loseMember(stage, machine, "damage", () => site.cutPower(machine));
        const ways = Object.values(FATAL_DAMAGES);
        ways[step.holdMs % ways.length](join(machine.dir, "etcd/member"));
        forgetRepairs(machine.dir);
        site.boot(machine);
      }),
    "leave": (machine) =>
      stage.holding(machine, "leave", true, async () => {
        await leave(stage, machine);
        if (!machine.running) await joinAgain(machine);
      }),
    "rotate-ca": (machine) => stage.run(machine, "cert rotate-ca", ["--again"], LONG_TIMEOUT_MS),
    "restart": (machine) => stage.run(machine, "node restart"),
    "restart-all": () =>
      Promise.all(stage.freeVoters().map((each) => stage.run(each, "node restart", [], LONG_TIMEOUT_MS))),
    "squeeze-restart": (machine) =>
      stage.squeeze(machine, (victim, during) => stage.underFault("freeze-etcd", victim, during), async () => {
        await stage.hold(LOOK_MS);
        await stage.run(machine, "node restart", [], SQUEEZE_TIMEOUT_MS);
      }),
    "defrag-nodes": (machine) => stage.run(machine, "defrag", [], LONG_TIMEOUT_MS),
  };
  return stage.withVoter(step, tasks[task]);
}

/** Under faults a command may fairly fail. In the calm after them it may not. */
async function requireDone(stage: NodeStage, name: string): Promise<void> {
  const { code, output } = await stage.run(stage.site.machines[0], name, [], CALM_TIMEOUT_MS);
  if (code !== 0) throw new Error(`"${name}" ended with exit ${code} after the faults: ${output}`);
}

export async function playNodes(size: number, disks: boolean, planted: PlantedBug[] = []): Promise<Play> {
  const stage = await startNodeStage(size, disks, planted);
  const { fleet, site, history } = stage;
  const [first] = site.machines;
  const firstCa = Deno.readTextFileSync(first.tls.ca);
  return {
    scene: stage,
    perform(step): Promise<void> {
      const { action } = step;
      if (!isOneOf(NODE_FAULTS, action)) return performTask(stage, action as NodeTask, step);
      return stage.withVoter(
        step,
        (machine) => stage.underFault(action, machine, () => stage.hold(step.holdMs), step.pick),
      );
    },
    async recover(): Promise<void> {
      stage.requireRunning();
      await fleet.waitHealthy(site.machines);
      await requireDone(stage, "cert rotate-ca");
      const stale = site.machines.find(({ tls }) => Deno.readTextFileSync(tls.ca).includes(firstCa));
      if (stale) throw new Error(`${stale.name} still trusts the first CA`);
      await requireDone(stage, "node restart");
      await requireNoReservation((name, args) => stage.run(first, name, args));
      if (await fleet.waitHealthy(site.machines) !== history.clusterId) throw new Error("the cluster has another ID");
    },
    async conclude(lastRevision): Promise<void> {
      recordStops(stage);
      history.lossyCuts = site.lossyCuts;
      history.restore = await restoreFromJournal(stage, lastRevision);
      await requireDone(stage, "snapshot drill");
    },
  };
}
