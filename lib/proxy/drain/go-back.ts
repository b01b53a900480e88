// Takes clients back to the nearest member after a roll or a failure. It closes no connection.
import type { Logger } from "../../sys/log.ts";
import { scope } from "../../sys/time.ts";
import { betterHome, tier, WELL_FOR_MS } from "../failover/routing.ts";
import { logFields, type Pool } from "../pool/pool.ts";

const LOOK_EVERY_MS = 5000;

/** It never rejects, and ends with the signal. */
export async function keepNearest(
  pool: Pool,
  cluster: { reserved: boolean },
  log: Logger,
  signal: AbortSignal,
): Promise<void> {
  for (let movedAt = -Infinity; !signal.aborted;) {
    using pause = scope(signal, LOOK_EVERY_MS);
    await pool.changed(pause.signal).catch(() => {});
    const candidates = pool.candidates();
    const best = pool.admitting ? pool.best() : undefined;
    const current = candidates.find(({ backend }) => backend === best);
    if (!current || tier(current) > 0) continue;
    // Otherwise each new measurement could change the choice until the first client has come.
    pool.inUse ??= best;
    if (cluster.reserved) continue;
    const home = performance.now() - movedAt < WELL_FOR_MS ? undefined : betterHome(candidates, current);
    if (home) {
      [pool.inUse, movedAt] = [home.backend, performance.now()];
      log.info("clients go back to this member", {
        ...logFields(home.backend),
        roundTripMs: home.roundTripMs.toFixed(1),
      });
    }
    if (!pool.options.speaksEtcd) continue;
    // One client's detour must not take the others along. Their watches stay, and their next calls take a new connection.
    const leaving = candidates.filter((other) => betterHome(candidates, other)?.backend === pool.inUse);
    for (const link of leaving.flatMap(({ backend }) => [...backend.links])) if (link.calls) link.sayGoodbye();
  }
}
