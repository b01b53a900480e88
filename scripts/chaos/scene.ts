// What the lanes and clients of one run share, whether the harness or managed nodes run its members.
import { sleepUnlessAborted } from "../../lib/sys/time.ts";
import type { TlsFiles } from "../../tests/rig/pki.ts";
import { emptyHistory, type Fault, type History } from "./history.ts";
import { type Access, Monitor, type Seat } from "./monitor.ts";
import type { PlantedBug } from "./planted.ts";
import type { Step } from "./schedule.ts";

/** A proxy, as its clients dial it. */
export interface Entrance {
  name: string;
  url: string;
  tls?: TlsFiles;
}

export abstract class Scene<M extends Seat = Seat> implements AsyncDisposable {
  readonly history: History;
  readonly monitor: Monitor<M>;
  /** Members that a lane is stopping or disturbing. One lane at a time may, so that each can undo its own work. */
  readonly taken = new Set<M>();
  /** The wall-clock time at which `now` was zero. */
  readonly epoch = Date.now();
  readonly #origin = performance.now();
  readonly #ending = new AbortController();

  constructor(
    clusterId: string,
    members: M[],
    access: Access<M>,
    readonly planted: PlantedBug[],
  ) {
    this.history = emptyHistory(clusterId);
    this.monitor = new Monitor(members, access, this.history, () => this.now());
  }

  abstract get entrances(): Entrance[];
  abstract get etcdVersion(): string;
  /** By file name. */
  abstract logs(): Record<string, string>;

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
      if (!await sleepUnlessAborted(step.pauseMs, this.ending)) return;
      await perform(step).catch((error) => {
        this.history.mishaps.push(`${step.action}: ${error.message}`);
        this.end();
      });
    }
  }

  freeVoters(): M[] {
    return this.monitor.voters.filter((member) => member.running && !this.taken.has(member));
  }

  /** Hands the step's choice among the free voters to `use`, with no pause in which another lane could take it. */
  async withVoter({ pick, preferLeader }: Step, use: (member: M) => Promise<unknown>, except?: Set<M>): Promise<void> {
    const leader = preferLeader ? await this.monitor.leader() : undefined;
    const free = this.freeVoters().filter((member) => !except?.has(member));
    if (free.length > 0) await use(leader && free.includes(leader) ? leader : free[pick % free.length]);
  }

  /** Freezes voters until none is to spare, and keeps them so while `tempt` asks for one more. */
  squeeze(
    target: M,
    freeze: (victim: M, during: () => Promise<unknown>) => Promise<unknown>,
    tempt: () => Promise<unknown>,
  ): Promise<unknown> {
    const { voters } = this.monitor;
    const isDown = ({ id }: M): boolean =>
      this.history.faults.some(({ target, effect, end }) => target === id && effect === "down" && end === Infinity);
    const spare = voters.filter((member) => !isDown(member)).length - (Math.floor(voters.length / 2) + 1);
    const victim = this.freeVoters().find((member) => member !== target);
    return spare > 0 && victim ? freeze(victim, () => this.squeeze(target, freeze, tempt)) : tempt();
  }

  /** Records a fault as lasting for as long as `during` does. */
  async record(fault: Omit<Fault, "start" | "end">, during: (entry: Fault) => Promise<unknown>): Promise<void> {
    const entry = { ...fault, start: this.now(), end: Infinity };
    this.history.faults.push(entry);
    await during(entry).finally(() => entry.end = this.now());
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.end();
    await this.monitor[Symbol.asyncDispose]();
  }
}

/** What differs between the kinds of run. */
export interface Play {
  scene: Scene;
  perform(step: Step): Promise<void>;
  /** Once the faults are over, brings everything back, or throws. */
  recover(): Promise<void>;
  /** Adds to the history what can be read only after the last write. */
  conclude?(lastRevision: number): Promise<void>;
}
