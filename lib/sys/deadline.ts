import { DeadlinePassed } from "../core/errors.ts";
import { formatDuration } from "../core/units.ts";
import { after, type Scope, scope } from "./time.ts";

/** A command's one deadline. Its signal also aborts when the process is told to stop. */
export class Deadline implements Disposable {
  readonly #scope: Scope;
  #endsAt = Infinity;
  #cancel: () => void = () => {};

  /** A `timeoutMs` of 0 is no deadline. `chosen` says that the operator set it. */
  constructor(stop: AbortSignal, readonly timeoutMs: number, readonly chosen: boolean) {
    this.#scope = scope(stop);
    if (timeoutMs > 0) this.#arm(timeoutMs);
  }

  get signal(): AbortSignal {
    return this.#scope.signal;
  }

  get remainingMs(): number {
    return Math.max(0, this.#endsAt - performance.now());
  }

  /** Runs the operator's CMD. A default deadline stands still meanwhile; a chosen one covers the whole command. */
  async excluding<T>(work: () => Promise<T>): Promise<T> {
    if (this.chosen || this.timeoutMs === 0) return await work();
    const leftMs = this.remainingMs;
    this.#cancel();
    try {
      return await work();
    } finally {
      this.#arm(leftMs);
    }
  }

  /** Gives the whole time again. */
  restart(): void {
    this.#cancel();
    if (this.timeoutMs > 0) this.#arm(this.timeoutMs);
  }

  #arm(ms: number): void {
    this.#endsAt = performance.now() + ms;
    const message = `gave up after ${formatDuration(this.timeoutMs)} (--timeout)`;
    this.#cancel = after(ms, () => this.#scope.abort(new DeadlinePassed(message)));
  }

  [Symbol.dispose](): void {
    this.#cancel();
    this.#scope.abort();
  }
}
