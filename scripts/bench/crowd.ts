// Sixteen writers over one kube-apiserver or one Go client, and what they saw.
import { type Apiserver, startConfigMapWriter } from "../../tests/rig/apiserver.ts";
import type { EtcdClient } from "../../tests/rig/client.ts";
import { Writer, type WriterOptions } from "../../tests/rig/writers.ts";

export const WRITERS = 16;
export const PACED_RATE = 70;
export const GO_PREFIX = "/crowd/";
/** About what one write takes, which a pause must leave room for. */
const WRITE_MS = 10;

type Pause = WriterOptions["pauseMs"];

/** Random, so that the writers do not fall into step. It has a crowd write about `PACED_RATE` times a second. */
export function pacedPause(): number {
  return Math.random() * 2 * (1000 * WRITERS / PACED_RATE - WRITE_MS);
}

export class Crowd implements AsyncDisposable {
  readonly #writers: Writer[];
  readonly #startedAt = Date.now();
  #stoppedAt?: number;

  constructor(readonly name: string, startWriter: (index: number) => Writer) {
    this.#writers = Array.from({ length: WRITERS }, (_, index) => startWriter(index));
  }

  get acknowledged(): string[] {
    return this.#writers.flatMap((writer) => writer.acknowledged.map(({ key }) => key));
  }

  get failed(): number {
    return this.#writers.reduce((sum, writer) => sum + writer.failures.length, 0);
  }

  /** Infinity if none has failed. */
  get firstFailedAt(): number {
    return Math.min(...this.#writers.map(({ failures }) => failures[0]?.at ?? Infinity));
  }

  /** Waits for a success of each writer, so that no write that began earlier is still undecided. */
  async flowing(): Promise<void> {
    await Promise.all(this.#writers.map((writer) => writer.waitForWrites()));
  }

  /** "2 of 7000 (70/s)" */
  describeFailures(): string {
    const requests = this.failed + this.acknowledged.length;
    const seconds = ((this.#stoppedAt ?? Date.now()) - this.#startedAt) / 1000;
    return `${this.failed} of ${requests} (${Math.round(requests / seconds)}/s)`;
  }

  /** Prints each distinct error once, with the time at which it was first seen, to look up in logs. */
  printErrors(during: string): void {
    const failures = this.#writers.flatMap((writer) => writer.failures).sort((a, b) => a.at - b.at);
    const byText = Map.groupBy(
      failures,
      ({ key, error }) => error.replaceAll(key, "KEY").replace(/:\d{5}\b/g, ":PORT"),
    );
    for (const [text, same] of byText) {
      console.error(`  ${during}, ${this.name}: ${same.length} from ${new Date(same[0].at).toISOString()}: ${text}`);
    }
  }

  async stop(): Promise<void> {
    this.#stoppedAt ??= Date.now();
    await Promise.all(this.#writers.map((writer) => writer.stop()));
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.stop();
  }
}

export function apiserverCrowd(api: Apiserver, pauseMs: Pause): Crowd {
  return new Crowd("kube-apiserver", () => startConfigMapWriter(api, { pauseMs }));
}

/** Each writer keeps to one key, so that the database stays small. What it acknowledges are the values. */
export function goCrowd(client: EtcdClient, pauseMs: Pause, name = "Go client"): Crowd {
  return new Crowd(name, (index) =>
    new Writer({
      put: (_, value, timeoutMs) => client.put(`${GO_PREFIX}${index}`, value, timeoutMs),
      close() {},
    }, { pauseMs }));
}

/** Acts so many times while the crowds write, then stops them and prints their errors. */
export async function underLoad(
  crowds: Crowd[],
  what: string,
  times: number,
  act: (time: number) => Promise<unknown>,
): Promise<void> {
  const flowing = (): Promise<unknown> => Promise.all(crowds.map((crowd) => crowd.flowing()));
  try {
    await flowing();
    for (let time = 0; time < times; time++) {
      await act(time);
      await flowing();
    }
  } finally {
    await Promise.all(crowds.map((crowd) => crowd.stop()));
    for (const crowd of crowds) crowd.printErrors(what);
  }
}
