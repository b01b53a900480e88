const HALF_LIFE_MS = 4000;
// A longer wait is an outage, and says nothing about how slow a working cluster is.
const MAX_SAMPLE_MS = 1000;
const MAX_STEP_MS = 1000;

/** How long a silence must last to mean something: the configured time, stretched by the delays seen lately. */
export class Patience {
  #peakMs = 0;
  #sampledAt = 0;

  constructor(readonly baseMs: number) {}

  /** Short delays vary a lot and need a wide margin. Long ones are mostly distance, which is steady. */
  get thresholdMs(): number {
    return Math.max(this.baseMs, Math.min(5 * this.#peakMs, this.baseMs + 3 * this.#peakMs));
  }

  /** Only answers wear the peak down, so an outage does not make us forget it. */
  answered(delayMs: number, now: number): void {
    this.#peakMs *= 0.5 ** (Math.min(now - this.#sampledAt, MAX_STEP_MS) / HALF_LIFE_MS);
    this.#sampledAt = now;
    this.delayed(delayMs);
  }

  delayed(delayMs: number): void {
    if (delayMs <= MAX_SAMPLE_MS) this.#peakMs = Math.max(this.#peakMs, delayMs);
  }
}
