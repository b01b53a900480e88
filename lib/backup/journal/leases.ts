import { Buffer } from "node:buffer";
import { abortable, scope } from "../../sys/time.ts";
import { leaseFrame } from "./segment.ts";

const TTL_LOOKUPS = { atOnce: 32, forMs: 250, waiting: 10_000, remembered: 100_000 };

export type AskTtl = (leaseId: string) => Promise<number | undefined>;

/** A watch does not tell a lease's TTL. This outlasts a writer, whose member may die before it has been asked. */
export class LeaseTtls {
  #asked = new Set<string>();
  #unknown: string[] = [];

  note(ids: string[]): void {
    if (this.#asked.size > TTL_LOOKUPS.remembered) this.#asked.clear();
    for (const id of ids) {
      if (this.#asked.has(id) || this.#unknown.length >= TTL_LOOKUPS.waiting) continue;
      this.#asked.add(id);
      this.#unknown.push(id);
    }
  }

  /** What was learned may not have been stored. */
  forgetAnswers(): void {
    this.#asked = new Set(this.#unknown);
  }

  /** A change must not wait long for these. The rest are asked the next time. */
  async frames(ttlOf: AskTtl): Promise<Buffer> {
    const frames: Buffer[] = [];
    using wait = scope(undefined, TTL_LOOKUPS.forMs);
    const ask = async (id: string): Promise<void> => {
      const seconds = await abortable(ttlOf(id), wait.signal).catch(() => void this.#unknown.push(id));
      if (seconds) frames.push(leaseFrame(id, seconds));
    };
    for (let left = this.#unknown.length; left > 0 && !wait.signal.aborted; left -= TTL_LOOKUPS.atOnce) {
      await Promise.all(this.#unknown.splice(0, TTL_LOOKUPS.atOnce).map(ask));
    }
    return Buffer.concat(frames);
  }
}
