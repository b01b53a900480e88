// Takes clients back to the nearest member after a roll or a failure. It closes no connection.
import type { Logger } from "../../sys/log.ts";
import { scope } from "../../sys/time.ts";
import { betterHome, tier, WELL_FOR_MS } from "../failover/routing.ts";
import { logFields, type Pool } from "../pool/pool.ts";

const LOOK_EVERY_MS = 5000;

/** It never rejects, and ends with the signal. */
export async function keepNearest(pool: Pool, log: Logger, signal: AbortSignal): Promise<void> {
  for (let movedAt = -Infinity; !signal.aborted;) {
    using pause = scope(signal, LOOK_EVERY_MS);
    await pool.changed(pause.signal).catch(() => {});
    const candidates = pool.candidates();
    const best = pool.admitting ? pool.best() : undefined;
    const current = candidates.find(({ backend }) => backend === best);
    if (!current || tier(current) > 0) continue;
    // Otherwise each new measurement could change the choice until the first client has come.
    pool.inUse ??= best;
    if (pool.reserved) continue;
    const home = performance.now() - movedAt < WELL_FOR_MS ? undefined : betterHome(candidates, current);
    if (home) {
      [pool.inUse, movedAt] = [home.backend, performance.now()];
      log.info("clients go back to this member", {
        ...logFields(home.backend),
        roundTripMs: home.roundTripMs.toFixed(1),
      });
    }
    const { backend, member, wellForMs } = home ?? current;
    if (wellForMs < WELL_FOR_MS || backend !== pool.inUse) continue;
    // Their watches stay, and their next calls take a new connection.
    for (const { backend: { links } } of candidates.filter((other) => other.member !== member)) {
      for (const link of links) if (link.calls) link.sayGoodbye();
    }
  }
}
