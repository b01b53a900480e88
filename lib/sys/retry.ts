import { DeadlinePassed, messageOf, QuorateError } from "../core/errors.ts";
import { sleep } from "./time.ts";

/** Exponential from 100 ms, factor 1.5, with 10 % jitter. `random` is in [0, 1). */
export function backoffMs(attempt: number, random: number, capMs: number = 2000): number {
  return Math.min(100 * 1.5 ** attempt, capMs) * (1 + 0.1 * random);
}

export interface RetryOptions {
  signal: AbortSignal;
  /** Whether this error can pass by itself. Any other is thrown at once. */
  when: (error: unknown) => boolean;
  /** Default: 2000. */
  capMs?: number;
  onRetry?: (error: unknown) => void;
}

/** Tries until it works or the signal aborts. At the deadline, the error names what was last in the way. */
export async function retry<T>(attempt: () => Promise<T>, options: RetryOptions): Promise<T> {
  const { signal } = options;
  let obstacle: unknown;
  try {
    for (let tries = 0;; tries++) {
      try {
        return await attempt();
      } catch (error) {
        if (error === signal.reason || !options.when(error)) throw error;
        obstacle = signal.aborted ? obstacle ?? error : error;
        signal.throwIfAborted();
        options.onRetry?.(error);
      }
      await sleep(backoffMs(tries, Math.random(), options.capMs), signal);
    }
  } catch (error) {
    if (!(error instanceof DeadlinePassed) || obstacle === undefined) throw error;
    const kind = obstacle instanceof QuorateError && obstacle.kind !== "failed" ? obstacle.kind : "unavailable";
    throw new QuorateError(kind, `${error.message}: ${messageOf(obstacle)}`, { cause: obstacle });
  }
}
