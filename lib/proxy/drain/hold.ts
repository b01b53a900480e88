import { scope, sleepUnlessAborted } from "../../sys/time.ts";
import type { Pool } from "../pool/pool.ts";
import { type Link, OVERLAP_MEMORY_MS } from "../relay/link.ts";
import type { Relay } from "../relay/relay.ts";

const SETTLE_MS = 25;
const MAX_SETTLE_MS = 250;

/** Holds clients' bytes for a short time, so that none is in flight while the leader changes. */
export class Hold {
  #release?: () => void;

  constructor(readonly pool: Pool, readonly relay: Relay, readonly signal: AbortSignal) {}

  /** Resolves once the requests in flight have had time to be answered. */
  async begin(maxMs: number): Promise<void> {
    // A second request does not extend the first: the hold must stay bounded.
    if (!this.#release) {
      const held = scope(this.signal, maxMs);
      this.#release = () => held.abort();
      this.relay.gate = new Promise((resolve) =>
        held.signal.addEventListener("abort", () => {
          this.relay.gate = this.#release = undefined;
          resolve();
        })
      );
    }
    const startedAt = performance.now();
    const inFlight = (link: Link): boolean =>
      link.waits(startedAt - MAX_SETTLE_MS) ||
      (link.overlappedAt > startedAt - OVERLAP_MEMORY_MS && performance.now() - link.activeAt < SETTLE_MS);
    while (
      this.relay.gate !== undefined && performance.now() - startedAt < Math.min(MAX_SETTLE_MS, maxMs / 2) &&
      this.pool.links().some(inFlight)
    ) {
      await sleepUnlessAborted(2, this.signal);
    }
  }

  release(): void {
    this.#release?.();
  }
}
