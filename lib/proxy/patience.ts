const STRETCH = 3;
const HALF_LIFE_MS = 3000;
// A longer wait is an outage, and says nothing about how slow a working cluster is.
const MAX_SAMPLE_MS = 1000;

/** How long a silence must last to mean something: the configured time, stretched by the delays seen lately. */
export class Patience {
  #peakMs = 0;
  #peakAt = 0;

  constructor(readonly baseMs: number) {}

  sample(delayMs: number, now: number): void {
    if (delayMs > MAX_SAMPLE_MS || delayMs <= this.#decayed(now)) return;
    this.#peakMs = delayMs;
    this.#peakAt = now;
  }

  thresholdMs(now: number): number {
    return Math.max(this.baseMs, STRETCH * this.#decayed(now));
  }

  #decayed(now: number): number {
    return this.#peakMs * 0.5 ** ((now - this.#peakAt) / HALF_LIFE_MS);
  }
}
