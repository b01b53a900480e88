// Managed nodes that share a journal, and the faults of their machines.
import { sleepUnlessAborted } from "../../../lib/sys/time.ts";
import { type Fleet, type Machine, startFleet } from "../../../tests/rig/nodes.ts";
import { lastLines } from "../../../tests/rig/process.ts";
import { runCommand } from "../commands.ts";
import type { Command, Fault } from "../history.ts";
import type { PlantedBug } from "../planted.ts";
import { type Entrance, Scene } from "../scene.ts";
import type { NodeFault } from "../schedule.ts";

const ENTRANCES = 3;

/** Gives false if the fault did not hold to its end, as when a frozen etcd was already on its way out. */
type Undo = () => unknown;

/** Gives the way to thaw it, unless it has ended by itself a moment ago, as it does in its turn. */
function signalEtcd(machine: Machine, signal: Deno.Signal): Undo | undefined {
  const sendTo = (pid: number, signal: Deno.Signal): boolean => {
    try {
      const isOurs = Deno.readTextFileSync(`/proc/${pid}/environ`).includes(`QUORATE_CHILD_OF=${machine.dir}\0`);
      if (isOurs) Deno.kill(pid, signal);
      return isOurs;
    } catch {
      return false;
    }
  };
  const pid = machine.etcdPid;
  return sendTo(pid, signal) ? () => sendTo(pid, "SIGCONT") : undefined;
}

interface Injector {
  member: Fault["effect"];
  stopsProxy?: boolean;
  /** Gives nothing if there was nothing to disturb. */
  inject(machine: Machine): Promise<Undo | undefined> | Undo | undefined;
}

const INJECTORS: Record<NodeFault, Injector> = {
  "power-cut": {
    member: "down",
    stopsProxy: true,
    inject: (machine) => machine.powerOff().then(() => () => machine.start()),
  },
  "reboot": {
    member: "down",
    stopsProxy: true,
    async inject(machine) {
      machine.child!.signal("SIGTERM");
      const { code } = await machine.child!.exit;
      if (code !== 0) throw new Error(`${machine.name} answered SIGTERM with exit ${code}`);
      return () => machine.start();
    },
  },
  // The node starts it again when it sees fit.
  "kill-etcd": { member: "partial", inject: (machine) => signalEtcd(machine, "SIGKILL") },
  "freeze-etcd": { member: "down", inject: (machine) => signalEtcd(machine, "SIGSTOP") },
  "crash-node": {
    member: "partial",
    stopsProxy: true,
    inject: (machine) => machine.child!.kill().then(() => () => machine.start()),
  },
  "freeze-node": {
    member: "partial",
    stopsProxy: true,
    inject({ child }) {
      child!.freeze();
      return () => child!.signal("SIGCONT");
    },
  },
  "unplug": {
    member: "down",
    stopsProxy: true,
    inject: (machine) => machine.plug(false).then(() => () => machine.plug(true)),
  },
};

export class NodeStage extends Scene<Machine> {
  constructor(readonly fleet: Fleet, clusterId: string, planted: PlantedBug[]) {
    super(clusterId, fleet.machines, { tlsOf: ({ tls }) => tls }, planted);
  }

  get entrances(): Entrance[] {
    return this.fleet.machines.slice(0, ENTRANCES).map(({ name, plainUrl }) => ({ name, url: plainUrl }));
  }

  get etcdVersion(): string {
    return this.fleet.release.version;
  }

  logs(): Record<string, string> {
    return Object.fromEntries(this.fleet.machines.map((machine) => [machine.name, machine.wholeLog()]));
  }

  run(machine: Machine, name: string, args: string[] = [], timeoutMs?: number): Promise<Command> {
    const command = { name, args: [...args, `(on ${machine.name})`], timeoutMs };
    return runCommand(this, command, (words, options) => machine.quorate([...words, ...args], options));
  }

  /** No other lane disturbs the machine during the work. If that stops its proxy, it ends when the node serves again. */
  async holding(machine: Machine, kind: string, stopsProxy: boolean, work: () => Promise<unknown>): Promise<void> {
    this.taken.add(machine);
    const untilServing = (): Promise<void> => work().then(() => machine.waitFor("serving"));
    await (stopsProxy
      ? this.record({ kind: `${kind} (proxy)`, target: machine.name, effect: "proxy-down" }, untilServing)
      : work())
      .finally(() => this.taken.delete(machine));
  }

  underFault(kind: NodeFault, machine: Machine, during: () => Promise<unknown>): Promise<void> {
    const { member: effect, stopsProxy = false, inject } = INJECTORS[kind];
    return this.holding(machine, kind, stopsProxy, async () => {
      const undo = await inject(machine);
      if (!undo) return;
      await this.record({ kind, target: machine.id, effect }, (entry) =>
        during().finally(async () => {
          if (await undo() === false) entry.effect = "partial";
        }));
    });
  }

  hold(ms: number): Promise<unknown> {
    return sleepUnlessAborted(ms, this.ending);
  }

  requireRunning(): void {
    const ended = this.fleet.machines.find(({ running }) => !running);
    if (ended) throw new Error(`${ended.name} ended by itself:\n${lastLines(ended.log(), 10)}`);
  }

  override async [Symbol.asyncDispose](): Promise<void> {
    await super[Symbol.asyncDispose]();
    await this.fleet[Symbol.asyncDispose]();
  }
}

export function journalOf(fleet: Fleet): string {
  return fleet.folder.file("backups");
}

/** The checkers read etcd's whole history, so nothing compacts it. */
export function nodeFlags(fleet: Fleet): string[] {
  return ["--journal", "--snapshot-to", journalOf(fleet), "--compact-interval", "0"];
}

export async function startNodeStage(size: number, planted: PlantedBug[]): Promise<NodeStage> {
  await using starting = new AsyncDisposableStack();
  const fleet = starting.use(await startFleet(size));
  const stage = new NodeStage(fleet, await fleet.form(fleet.machines, ...nodeFlags(fleet)), planted);
  starting.move();
  return stage;
}
