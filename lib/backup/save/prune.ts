import { isKind, messageOf } from "../../core/errors.ts";
import type { Reporting } from "../../sys/log.ts";
import { recordName } from "../format/names.ts";
import { findSnapshots, type Found } from "../inventory.ts";
import { inSeries, type Recorded, type Series, signOfWipe, surplus } from "../series.ts";
import type { Store } from "../store/store.ts";
import { verifySnapshot } from "../verify.ts";

const MAX_WARNINGS = 10;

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

/** The files that are named like those of this series. */
export async function findByName(
  store: Store,
  { base, node }: Omit<Series, "clusterId">,
  wanted?: (name: string) => boolean,
): Promise<Found[]> {
  const files = await store.list((name) => name.replace(/^\./, "").startsWith(`${base}-${node}-`));
  return await findSnapshots(store, files, wanted);
}

export async function prune(store: Store, options: PruneOptions): Promise<Pruned> {
  const { keep, saved, log } = options;
  const found = await findByName(store, options, (name) => name !== saved?.name);
  for (const { place, problem } of found) if (problem) log.warn(`${place} is neither counted nor pruned: ${problem}`);
  const nowMs = Math.max(Date.now(), saved?.createdMs ?? 0);
  const series = inSeries(saved ? [saved, ...found] : found, options, nowMs);
  const future = series.find(({ createdMs }) => createdMs > nowMs);
  if (future) log.warn(`${future.place} is dated in the future, so a clock was or is wrong`);
  const holdBack = (heldBack: string, remedy: string): Pruned => {
    log.warn(`nothing is pruned, because ${heldBack}; ${remedy}`);
    return { pruned: [], heldBack };
  };
  const wipe = signOfWipe(series, nowMs);
  if (wipe) return holdBack(wipe, "if that was meant, move the older snapshots away");
  if (series.length <= keep) return { pruned: [] };
  const good = saved ?? await newestGood(store, series, options);
  if (!good) return holdBack("none of these snapshots is good", "save a new one");
  return { pruned: await removeAll(store, surplus(series, keep, good.name), options) };
}

/** A file that cannot be deleted, such as one under a lock, fails the command but does not keep the others. */
async function removeAll(store: Store, doomed: Recorded[], { dryRun, signal, log }: PruneOptions): Promise<string[]> {
  const failures: unknown[] = [];
  for (const { name, place } of doomed) {
    signal.throwIfAborted();
    try {
      if (!dryRun) await store.remove(name).then(() => store.remove(recordName(name)));
      log.info(`${dryRun ? "would prune" : "pruned"} ${place}`);
    } catch (error) {
      if (!isKind(error, "failed", "denied")) throw error;
      if (failures.push(error) <= MAX_WARNINGS) log.warn(`${place} cannot be pruned`);
    }
  }
  if (failures.length > 0) throw failures[0];
  return doomed.map(({ place }) => place);
}

export async function newestGood(
  store: Store,
  series: Recorded[],
  reporting: Reporting,
): Promise<Recorded | undefined> {
  for (const candidate of series) {
    try {
      await verifySnapshot(store, candidate.name, reporting);
      return candidate;
    } catch (error) {
      if (!isKind(error, "usage", "failed", "denied")) throw error;
      reporting.log.warn(messageOf(error));
    }
  }
}
