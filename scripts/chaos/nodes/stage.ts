// Managed nodes that share a journal.
import { sleepUnlessAborted } from "../../../lib/sys/time.ts";
import type { Fleet, Machine } from "../../../tests/rig/nodes.ts";
import { lastLines } from "../../../tests/rig/process.ts";
import { EXIT_UNKNOWN, runCommand } from "../commands.ts";
import type { Command } from "../history.ts";
import type { PlantedBug } from "../planted.ts";
import { type Entrance, Scene } from "../scene.ts";
import type { NodeFault } from "../schedule.ts";
import { NODE_INJECTORS } from "./faults.ts";
import { Site } from "./site.ts";

const ENTRANCES = 3;

export class NodeStage extends Scene<Machine> {
  constructor(readonly site: Site, clusterId: string, planted: PlantedBug[]) {
    super(clusterId, site.machines, { tlsOf: ({ tls }) => tls }, planted);
  }

  get fleet(): Fleet {
    return this.site.fleet;
  }

  get entrances(): Entrance[] {
    return this.site.machines.slice(0, ENTRANCES).map(({ name, plainUrl }) => ({ name, url: plainUrl }));
  }

  get etcdVersion(): string {
    return this.fleet.release.version;
  }

  logs(): Record<string, string> {
    return Object.fromEntries(this.fleet.machines.map((machine) => [machine.name, machine.wholeLog()]));
  }

  run(machine: Machine, name: string, args: string[] = [], timeoutMs?: number): Promise<Command> {
    const command = { name, args: [...args, `(on ${machine.name})`], timeoutMs };
    const cutOff = { code: EXIT_UNKNOWN, stdout: "", stderr: "(its machine lost power)" };
    return runCommand(
      this,
      command,
      async (words, { timeoutMs }) => await this.site.quorate(machine, [...words, ...args], timeoutMs) ?? cutOff,
    );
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

  underFault(kind: NodeFault, machine: Machine, during: () => Promise<unknown>, pick = 0): Promise<void> {
    const { member: effect, stopsProxy = false, inject } = NODE_INJECTORS[kind];
    return this.holding(machine, kind, stopsProxy, async () => {
      const undo = await inject(machine, this.site, pick);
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
    const ended = this.site.machines.find(({ running }) => !running);
    if (ended) throw new Error(`${ended.name} ended by itself:\n${lastLines(ended.log(), 10)}`);
  }

  override async [Symbol.asyncDispose](): Promise<void> {
    await super[Symbol.asyncDispose]();
    await this.site[Symbol.asyncDispose]();
  }
}

export function journalOf(fleet: Fleet): string {
  return fleet.folder.file("backups");
}

/** The workload compacts, once the checkers have read the history. */
export function nodeFlags(fleet: Fleet): string[] {
  return ["--journal", "--snapshot-to", journalOf(fleet), "--compact-interval", "0"];
}

export async function startNodeStage(size: number, disks: boolean, planted: PlantedBug[]): Promise<NodeStage> {
  await using starting = new AsyncDisposableStack();
  const site = starting.use(await Site.build(size, disks));
  const stage = new NodeStage(site, await site.fleet.form(site.machines, ...nodeFlags(site.fleet)), planted);
  starting.move();
  return stage;
}
