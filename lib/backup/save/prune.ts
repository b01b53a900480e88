import type { Reporting } from "../../sys/log.ts";
import { recordName } from "../format/names.ts";
import { Damage } from "../format/source.ts";
import { findSnapshots } from "../inventory.ts";
import { inSeries, type Recorded, type Series, signOfWipe, surplus } from "../series.ts";
import type { Store } from "../store/store.ts";
import { verifySnapshot } from "../verify.ts";

export interface PruneOptions extends Reporting, Series {
  keep: number;
  dryRun: boolean;
  /** The snapshot that was just saved, or that a dry run would save. Without one, the newest good one is looked for. */
  saved?: Recorded;
}

export interface Pruned {
  /** The places of the deleted snapshots. */
  pruned: string[];
  /** Why nothing was deleted. */
  heldBack?: string;
}

export async function prune(store: Store, options: PruneOptions): Promise<Pruned> {
  const { base, node, keep, saved, log } = options;
  const found = await findSnapshots(store, (name) => name.startsWith(`${base}-${node}-`) && name !== saved?.name);
  for (const { place, problem } of found) if (problem) log.warn(`${place} is neither counted nor pruned: ${problem}`);
  const series = inSeries(saved ? [saved, ...found] : found, options);
  const holdBack = (heldBack: string, remedy: string): Pruned => {
    log.warn(`nothing is pruned, because ${heldBack}; ${remedy}`);
    return { pruned: [], heldBack };
  };
  const wipe = signOfWipe(series);
  if (wipe) return holdBack(wipe, "if that was meant, move the older snapshots away");
  if (series.length <= keep) return { pruned: [] };
  const good = saved ?? await newestGood(store, series, options);
  if (!good) return holdBack("none of these snapshots is good", "save a new one");
  const doomed = surplus(series, keep, good.name);
  for (const { name, place } of doomed) {
    options.signal.throwIfAborted();
    if (!options.dryRun) {
      await store.remove(name);
      await store.remove(recordName(name));
    }
    log.info(`${options.dryRun ? "would prune" : "pruned"} ${place}`);
  }
  return { pruned: doomed.map(({ place }) => place) };
}

async function newestGood(store: Store, series: Recorded[], reporting: Reporting): Promise<Recorded | undefined> {
  for (const candidate of series) {
    try {
      await verifySnapshot(store, candidate.name, reporting);
      return candidate;
    } catch (error) {
      if (!(error instanceof Damage)) throw error;
      reporting.log.warn(error.message);
    }
  }
}
