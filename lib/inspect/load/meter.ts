import { Buffer } from "node:buffer";
import type { Cluster } from "../../cluster/cluster.ts";
import type { Grouping } from "../../core/prefix.ts";
import { abortable, type Scope, scope, sleep } from "../../sys/time.ts";
import { type MemberLoad, memberLoads, type MembersSample, sampleMembers } from "./member-loads.ts";
import { WriteFeed } from "./write-feed.ts";
import { type Busiest, busiestIn, type LoadMeasure, WriteTally } from "./write-tally.ts";

const SAMPLE_EVERY_MS = 2000;

export interface MeterOptions {
  grouping: Grouping;
  measure: LoadMeasure;
  /** Names whoever wrote a value, if the value says. */
  writerOf(value: Buffer): string | undefined;
}

export interface LoadReading extends Busiest {
  seconds: number;
  members: MemberLoad[];
  /** Why writes may be missing. */
  problem?: string;
}

/** A stretch of time, with the members as they were last seen before it. */
interface Period {
  startedAt: number;
  tally: WriteTally;
  members: MembersSample;
}

/** Counts a cluster's writes, and keeps an eye on its members, until it is disposed. */
export class LoadMeter implements Disposable {
  readonly #life: Scope;
  readonly #feed: WriteFeed;
  #periods: Period[] = [];
  #members: MembersSample;

  private constructor(readonly cluster: Cluster, readonly options: MeterOptions, members: MembersSample) {
    this.#life = scope(cluster.signal);
    this.#members = members;
    this.beginPeriod(1);
    this.#feed = new WriteFeed(cluster, Buffer.from(options.grouping.base, "latin1"), ({ key, value }) => {
      this.#periods.at(-1)!.tally.add(key, value.length, options.writerOf(value));
    });
    Promise.all([this.#feed.run(this.signal), this.#keepSampling()]).catch((error) => this.#life.abort(error));
  }

  /** Resolves once the watch has begun. */
  static async start(cluster: Cluster, options: MeterOptions): Promise<LoadMeter> {
    const meter = new LoadMeter(cluster, options, await sampleMembers(cluster, cluster.signal));
    await abortable(meter.#feed.begun, meter.signal);
    meter.#periods[0].startedAt = performance.now();
    return meter;
  }

  /** Aborts with the cluster's signal, or with the failure that ended the counting. */
  get signal(): AbortSignal {
    return this.#life.signal;
  }

  /** From now on, a reading covers the last so many periods, this one included. */
  beginPeriod(kept: number): void {
    const tally = new WriteTally(this.options.grouping, this.options.measure);
    this.#periods = [...this.#periods, { startedAt: performance.now(), tally, members: this.#members }].slice(-kept);
  }

  read(rows: number): LoadReading {
    const [first] = this.#periods;
    const { problem, skipped } = this.#feed;
    return {
      ...busiestIn(this.#periods.map(({ tally }) => tally), this.options.measure, rows),
      seconds: Math.max(1, Math.round(performance.now() - first.startedAt)) / 1000,
      members: memberLoads(first.members, this.#members),
      problem: problem ?? (skipped ? "the watch fell behind a compaction" : undefined),
    };
  }

  /** Like `read`, but it asks the members once more. */
  async readLast(rows: number): Promise<LoadReading> {
    const reading = this.read(rows);
    return {
      ...reading,
      members: memberLoads(this.#periods[0].members, await sampleMembers(this.cluster, this.signal)),
    };
  }

  async #keepSampling(): Promise<never> {
    for (;;) {
      await sleep(SAMPLE_EVERY_MS, this.signal);
      this.#members = await sampleMembers(this.cluster, this.signal);
      this.#feed.leaveIfDown(this.#members.view);
    }
  }

  [Symbol.dispose](): void {
    this.#life.abort();
  }
}
