// Asks for the TTL of each lease that the watch names, since a watch does not tell it.
import type { Buffer } from "node:buffer";
import { abortable, sleep } from "../../sys/time.ts";
import type { Batch } from "./feed.ts";
import { leaseFrame } from "./segment.ts";

const AT_ONCE = 32;
const ROUND_MS = 50;
const MAX_REMEMBERED = 100_000;

/** Gives nothing for a lease that has ended. */
export type AskTtl = (leaseId: string) => Promise<number | undefined>;

/** It outlasts a writer, whose member may die before it has been asked. */
export class LeaseTtls {
  #seen = new Set<string>();
  readonly #fresh = new Set<string>();
  /** Those that an earlier writer may have left unasked. The fresh ones go first, since they may end soon. */
  readonly #inherited = new Set<string>();
  #asking = 0;
  #wake?: () => void;

  note(leases: Batch["leases"]): void {
    if (this.#seen.size > MAX_REMEMBERED) this.#seen = new Set();
    for (const { id, created } of leases) {
      if (created || !this.#seen.has(id)) this.#fresh.add(id);
      this.#seen.add(id);
    }
    if (this.#fresh.size > 0) this.#wake?.();
  }

  inherit(ids: string[]): void {
    for (const id of ids) this.#inherited.add(id);
  }

  get unanswered(): number {
    return this.#fresh.size + this.#inherited.size + this.#asking;
  }

  /** Until the signal aborts. A lease whose question fails is asked about again. */
  async keepAsking(ttlOf: AskTtl, record: (frame: Buffer) => void, signal: AbortSignal): Promise<never> {
    for (;; await sleep(ROUND_MS, signal)) {
      if (this.unanswered === 0) await abortable(new Promise<void>((resolve) => this.#wake = resolve), signal);
      // One that many keys share is asked about once in a round.
      const round = [...this.#fresh, ...this.#inherited.values().take(AT_ONCE * 8)].values();
      const ask = async (): Promise<void> => {
        for (let id = round.next().value; id !== undefined && !signal.aborted; id = round.next().value) {
          if (![this.#fresh.delete(id), this.#inherited.delete(id)].includes(true)) continue;
          this.#asking++;
          try {
            record(leaseFrame(id, await ttlOf(id)));
          } catch {
            this.#fresh.add(id);
            return;
          } finally {
            this.#asking--;
          }
        }
      };
      await Promise.all(Array.from({ length: AT_ONCE }, ask));
    }
  }
}
