import { abortable, scope } from "./time.ts";

const MAX_WAITING_LINES = 2000;

/** Writes log lines in the background, so that a reader that has stalled cannot stall us. Past a bound it drops them. */
export class LogQueue {
  #waiting: string[] = [];
  #dropped = 0;
  #writing?: Promise<void>;

  constructor(readonly write: (bytes: Uint8Array) => Promise<void>, readonly onDropped: (lines: number) => void) {}

  add(line: string): void {
    if (this.#waiting.length >= MAX_WAITING_LINES) return void this.#dropped++;
    this.#waiting.push(line);
    this.#writing ??= this.#drain();
  }

  async flush(timeoutMs: number): Promise<void> {
    using wait = scope(undefined, timeoutMs);
    await abortable(this.#writing ?? Promise.resolve(), wait.signal).catch(() => {});
  }

  async #drain(): Promise<void> {
    while (this.#waiting.length > 0) {
      await this.write(new TextEncoder().encode(this.#waiting.splice(0).join(""))).catch(() => {});
      const dropped = this.#dropped;
      if (dropped === 0 || this.#waiting.length >= MAX_WAITING_LINES) continue;
      this.#dropped = 0;
      this.onDropped(dropped);
    }
    this.#writing = undefined;
  }
}
