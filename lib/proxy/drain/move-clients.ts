import { rest, scope } from "../../sys/time.ts";
import type { Backend } from "../pool/backend.ts";
import type { Pool } from "../pool/pool.ts";
import type { Link, Relay } from "../relay/link.ts";

const OVERLAP_MEMORY_MS = 1000;
const IDLE_MS = 250;
const POLL_MS = 10;
const SETTLE_MS = 25;
const MAX_SETTLE_MS = 250;

/** Moves a backend's clients: each is closed at a quiet moment, or else at the deadline. It stops when `wanted` does. */
export async function moveClients(
  pool: Pool,
  backend: Backend,
  deadlineMs: number,
  wanted: () => boolean,
  signal: AbortSignal,
): Promise<void> {
  const endsAt = performance.now() + deadlineMs;
  const closeIfQuiet = (link: Link, gapMs: number): void => {
    if (link.settled && performance.now() - link.activeAt >= gapMs && wanted()) {
      pool.close([link], "drained");
    }
  };
  try {
    while (backend.links.size > 0 && wanted()) {
      if (performance.now() >= endsAt) return void pool.close([...backend.links], "drain-deadline");
      for (const link of backend.links) {
        link.onLastAnswer ??= () => closeIfQuiet(link, 0);
        closeIfQuiet(link, Math.min(IDLE_MS, deadlineMs / 2));
      }
      if (backend.links.size > 0 && !await rest(POLL_MS, signal)) return;
    }
  } finally {
    for (const link of backend.links) link.onLastAnswer = undefined;
  }
}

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
      (link.waitingSince ?? -Infinity) > startedAt - MAX_SETTLE_MS ||
      (link.overlappedAt > startedAt - OVERLAP_MEMORY_MS && performance.now() - link.activeAt < SETTLE_MS);
    while (
      this.relay.gate !== undefined && performance.now() - startedAt < Math.min(MAX_SETTLE_MS, maxMs / 2) &&
      this.pool.links().some(inFlight)
    ) {
      await rest(2, this.signal);
    }
  }

  release(): void {
    this.#release?.();
  }
}
