import { rest, scope } from "../sys/time.ts";
import type { Backend } from "./backend.ts";
import type { Link, Relay } from "./link.ts";
import type { Pool } from "./pool.ts";

// An answer comes in pieces, so it is whole only after a gap. The sooner we close then, the further off the next request.
const ANSWER_GAP_MS = 2;
// With several requests in flight, one answer does not mean that all are answered.
const OVERLAP_GAP_MS = 25;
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
    if (link.waitingSince === undefined && performance.now() - link.activeAt >= gapMs && wanted()) {
      pool.close([link], "drained");
    }
  };
  const timers = new Map<Link, ReturnType<typeof setTimeout>>();
  const afterAnswer = (link: Link): void => {
    const now = performance.now();
    const overlaps = now - link.overlappedAt < OVERLAP_MEMORY_MS && now < endsAt - deadlineMs / 2;
    const gapMs = overlaps ? OVERLAP_GAP_MS : ANSWER_GAP_MS;
    clearTimeout(timers.get(link));
    // A timer may fire a little early, and a late one has missed the moment.
    timers.set(link, setTimeout(() => performance.now() - now < gapMs + 3 && closeIfQuiet(link, gapMs - 1), gapMs));
  };
  try {
    while (backend.links.size > 0 && wanted()) {
      if (performance.now() >= endsAt) return void pool.close([...backend.links], "drain-deadline");
      for (const link of backend.links) {
        link.onAnswer ??= () => afterAnswer(link);
        closeIfQuiet(link, Math.min(IDLE_MS, deadlineMs / 2));
      }
      if (backend.links.size > 0 && !await rest(POLL_MS, signal)) return;
    }
  } finally {
    for (const link of backend.links) link.onAnswer = undefined;
    for (const timer of timers.values()) clearTimeout(timer);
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
