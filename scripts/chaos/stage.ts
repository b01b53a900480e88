// The cluster and proxies of one run, and what its lanes share.
import { join } from "node:path";
import { rest } from "../../lib/sys/time.ts";
import { type Cluster, startCluster } from "../../tests/rig/cluster.ts";
import type { Member } from "../../tests/rig/member.ts";
import type { Child } from "../../tests/rig/process.ts";
import { type RunningProxy, startProxy } from "../../tests/rig/proxy.ts";
import { emptyHistory, type Fault, type History } from "./history.ts";
import { Monitor } from "./monitor.ts";
import type { PlantedBug } from "./planted.ts";
import type { Step } from "./schedule.ts";

export interface StageOptions {
  members: number;
  proxies: number;
  tls: boolean;
  planted?: PlantedBug[];
}

export interface StagedProxy {
  name: string;
  process: RunningProxy;
  /** Its runs before the current one. */
  earlier: Child[];
}

export class Stage implements AsyncDisposable {
  readonly history: History;
  readonly monitor: Monitor;
  readonly proxies: StagedProxy[] = [];
  /** Members that a lane is stopping or disturbing. One lane at a time may, so that each can undo its own work. */
  readonly taken = new Set<Member>();
  /** Members that a task is about. Two tasks on one member could wait for each other for ever. */
  readonly subjects = new Set<Member>();
  /** The wall-clock time at which `now` was zero. */
  readonly epoch = Date.now();
  readonly #origin = performance.now();
  readonly #ending = new AbortController();

  constructor(readonly cluster: Cluster, readonly planted: PlantedBug[]) {
    this.history = emptyHistory(cluster.id);
    this.monitor = new Monitor(cluster, this.history, () => this.now());
  }

  now(): number {
    return performance.now() - this.#origin;
  }

  /** Aborts when the time is up. Faults then end early, and no step begins. */
  get ending(): AbortSignal {
    return this.#ending.signal;
  }

  end(): void {
    this.#ending.abort();
  }

  /** Takes the steps in turn until the time is up. One that throws ends the run. */
  async runLane(steps: Step[], perform: (step: Step) => Promise<void>): Promise<void> {
    for (const step of steps) {
      if (!await rest(step.pauseMs, this.ending)) return;
      await perform(step).catch((error) => {
        this.history.mishaps.push(`${step.action}: ${error.message}`);
        this.end();
      });
    }
  }

  freeVoters(): Member[] {
    return this.monitor.voters.filter((member) => member.running && !this.taken.has(member));
  }

  /** Hands the step's choice among the free voters to `use`, with no pause in which another lane could take it. */
  async withVoter(
    { pick, preferLeader }: Step,
    use: (member: Member) => Promise<void>,
    except?: Set<Member>,
  ): Promise<void> {
    const leader = preferLeader ? await this.monitor.leader() : undefined;
    const free = this.freeVoters().filter((member) => !except?.has(member));
    if (free.length > 0) await use(leader && free.includes(leader) ? leader : free[pick % free.length]);
  }

  /** Records a fault as lasting for as long as `during` does. */
  async record(fault: Omit<Fault, "start" | "end">, during: () => Promise<unknown>): Promise<void> {
    const entry = { ...fault, start: this.now(), end: Infinity };
    this.history.faults.push(entry);
    await during().finally(() => entry.end = this.now());
  }

  saveLogs(folder: string): void {
    const save = (name: string, text: string): void => Deno.writeTextFileSync(join(folder, `${name}.log`), text);
    for (const member of this.monitor.everyone) save(`${member.name}-${member.id}`, member.log());
    for (const { name, process, earlier } of this.proxies) {
      save(name, [...earlier, process.child].map((child) => child.log()).join("--- restarted ---\n"));
    }
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.end();
    await this.monitor[Symbol.asyncDispose]();
    for (const { process } of this.proxies) await process[Symbol.asyncDispose]();
    await this.cluster[Symbol.asyncDispose]();
  }
}

export async function startStage({ members, proxies, tls, planted = [] }: StageOptions): Promise<Stage> {
  const cluster = await startCluster({ size: members, tls });
  const stage = new Stage(cluster, planted);
  try {
    for (let index = 0; index < proxies; index++) {
      const balance = ["--balance", index === 2 ? "spread" : "sticky"];
      const target = planted.includes("blind-proxy")
        ? ["--static", "--probe", "tcp", "--endpoints", cluster.endpoints[index], ...cluster.tlsFlags]
        : cluster;
      const process = await startProxy(target, balance, { wait: "none", host: cluster.freeAddress() });
      stage.proxies.push({ name: `proxy-${index + 1}`, process, earlier: [] });
    }
    for (const { name, process } of stage.proxies) {
      await process.child.waitFor(`${name} to be ready`, async () => (await process.admin("/readyz")).status === 200);
    }
    return stage;
  } catch (error) {
    await stage[Symbol.asyncDispose]();
    throw error;
  }
}
