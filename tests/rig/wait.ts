import { setTimeout as delay } from "node:timers/promises";
import { reasonOf } from "../../scripts/tools/store.ts";

export interface WaitOptions {
  timeoutMs?: number;
  intervalMs?: number;
  /** Extra text for the error, such as a log. */
  detail?: () => string;
}

/** Thrown by a condition that can never come true, to end the wait at once. */
export class Hopeless extends Error {}

type Falsy = false | 0 | "" | null | undefined;

/** Polls until the condition gives a truthy value, and returns it. A condition that throws is tried again. */
export async function until<T>(
  what: string,
  condition: () => T | Falsy | Promise<T | Falsy>,
  { timeoutMs = 30_000, intervalMs = 50, detail }: WaitOptions = {},
): Promise<T> {
  const deadline = performance.now() + timeoutMs;
  const failure = (...lines: string[]): Error => new Error([...lines, detail?.()].filter(Boolean).join("\n"));
  while (true) {
    let lastError = "";
    try {
      const value = await condition();
      if (value) return value;
    } catch (error) {
      if (error instanceof Hopeless) throw failure(`Gave up waiting for ${what}: ${error.message}`);
      lastError = `Last error: ${reasonOf(error)}`;
    }
    if (performance.now() >= deadline) throw failure(`Timed out after ${timeoutMs} ms waiting for ${what}`, lastError);
    await delay(intervalMs);
  }
}
