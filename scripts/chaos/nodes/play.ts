// A run on managed nodes, which restart, change their CA and replace their members by themselves.
import { journalReaches, startRestored } from "../../../tests/rig/journal.ts";
import type { Machine } from "../../../tests/rig/nodes.ts";
import { mustRun } from "../../../tests/rig/process.ts";
import { until } from "../../../tests/rig/wait.ts";
import { overlaps } from "../check/fair-time.ts";
import { requireNoReservation } from "../commands.ts";
import type { Restore } from "../history.ts";
import type { PlantedBug } from "../planted.ts";
import type { Play } from "../scene.ts";
import { isOneOf, NODE_FAULTS, type NodeTask, type Step } from "../schedule.ts";
import { journalOf, nodeFlags, type NodeStage, startNodeStage } from "./stage.ts";

/** How old the look may be on which a node stops its etcd. */
const LOOK_MS = 3000;
const SQUEEZE_TIMEOUT_MS = 5000;
const LONG_TIMEOUT_MS = 45_000;
const CALM_TIMEOUT_MS = 180_000;

async function leave(stage: NodeStage, machine: Machine): Promise<void> {
  const { id: memberId } = machine;
  const { name: command, code, start, end } = await stage.run(machine, "node leave");
  if (code === 0) return void stage.history.reductions.push({ kind: "remove", command, memberId, start, end });
  // One that failed may have removed the member, and only a rerun finishes that.
  await until(`${machine.name} to stay or to finish leaving`, async () => {
    await stage.monitor.refresh();
    return stage.monitor.isListed(machine) || (await stage.run(machine, "node leave")).code === 0;
  }, { timeoutMs: CALM_TIMEOUT_MS });
}

function performTask(stage: NodeStage, task: NodeTask, step: Step): Promise<void> {
  const { fleet } = stage;
  const joinAgain = async (machine: Machine): Promise<void> => {
    await stage.hold(step.holdMs);
    machine.up(fleet.machines, ...nodeFlags(fleet));
  };
  const tasks: Record<NodeTask, (machine: Machine) => Promise<unknown>> = {
    "wipe": (machine) => stage.holding(machine, "wipe", true, () => machine.wipe().then(() => joinAgain(machine))),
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

/** etcd's own log says when it was stopped or defragmented. A node that reboots or leaves need not get its turn. */
function recordStops({ fleet, history, epoch }: NodeStage): void {
  for (const machine of fleet.machines) {
    const excused = history.faults.filter(({ kind, target }) =>
      target === machine.name && /^(reboot|leave) /.test(kind)
    );
    let memberId = "";
    for (const line of machine.wholeLog().match(/^\{"level.*\}$/gm) ?? []) {
      const { ts, msg, "local-member-id": id } = JSON.parse(line);
      memberId = id ?? memberId;
      if (msg !== "received signal; shutting down" && msg !== "starting defragment") continue;
      const end = Date.parse(ts) - epoch;
      if (excused.some((fault) => overlaps(fault, { start: end, end }))) continue;
      history.reductions.push({
        kind: "stop",
        command: `${machine.name}: ${msg}`,
        memberId,
        start: end - LOOK_MS,
        end,
      });
    }
  }
}

async function restoreFromJournal({ fleet, planted }: NodeStage, revision: number): Promise<Restore> {
  const [{ child, plainUrl }] = fleet.machines;
  const keysAt = async (url: string, ...flags: string[]): Promise<string[]> => {
    const { kvs } =
      (await mustRun(fleet.release.etcdctl, ["--endpoints", url, "get", "", "--prefix", "-w", "json", ...flags]))
        .json();
    return kvs.map((kv: { key: string }) => JSON.stringify({ ...kv, key: atob(kv.key) }));
  };
  const cluster = await keysAt(plainUrl, `--rev=${revision}`);
  await journalReaches(journalOf(fleet), revision, child!);
  const wanted = planted.includes("early-restore") ? revision - 1 : revision;
  await using restored = await startRestored(fleet, ["--from", journalOf(fleet), "--revision", `${wanted}`]);
  return { cluster, restored: await keysAt(restored.url, `--rev=${wanted}`) };
}

export async function playNodes(size: number, planted: PlantedBug[] = []): Promise<Play> {
  const stage = await startNodeStage(size, planted);
  const { fleet, history } = stage;
  const [first] = fleet.machines;
  return {
    scene: stage,
    perform(step): Promise<void> {
      const { action } = step;
      if (!isOneOf(NODE_FAULTS, action)) return performTask(stage, action as NodeTask, step);
      return stage.withVoter(step, (machine) => stage.underFault(action, machine, () => stage.hold(step.holdMs)));
    },
    async recover(): Promise<void> {
      stage.requireRunning();
      await fleet.waitHealthy(fleet.machines);
      if (history.commands.some(({ name }) => name === "cert rotate-ca")) {
        const { code, output } = await stage.run(first, "cert rotate-ca", [], CALM_TIMEOUT_MS);
        if (code !== 0) throw new Error(`the change of the CA could not be finished: ${output}`);
      }
      await requireNoReservation((name, args) => stage.run(first, name, args));
      if (await fleet.waitHealthy(fleet.machines) !== history.clusterId) throw new Error("the cluster has another ID");
    },
    async conclude(lastRevision): Promise<void> {
      recordStops(stage);
      history.restore = await restoreFromJournal(stage, lastRevision);
    },
  };
}
