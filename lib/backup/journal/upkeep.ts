// Retention of chains. It needs no key.
import { plural } from "../../core/text.ts";
import { recordName } from "../format/names.ts";
import { newestFirst } from "../inventory.ts";
import { newestGood, type Pruned, type PruneOptions } from "../save/prune.ts";
import type { Recorded } from "../series.ts";
import type { Store } from "../store/store.ts";
import { type Base, type Chain, listChains } from "./chain.ts";
import type { ClockMark } from "./clock.ts";
import type { Segment } from "./segment.ts";

export interface Unneeded {
  bases: Base[];
  segments: Segment[];
  marks: ClockMark[];
}

/** What is not needed to reach any moment from the kept snapshots on. `chains` are one cluster's, oldest first. */
export function unneeded(chains: Chain[], kept: Recorded[]): Unneeded {
  const keptIn = (chain: Chain): Base[] => chain.bases.filter(({ name }) => kept.some((base) => base.name === name));
  // A later one may still be saving its first snapshot.
  const settled = chains.slice(0, chains.findLastIndex((chain) => keptIn(chain).length > 0) + 1);
  return {
    bases: settled.flatMap((chain) => chain.bases.filter((base) => !keptIn(chain).includes(base))),
    segments: settled.flatMap((chain) => {
      const firstRevision = keptIn(chain)[0]?.record.revision ?? Infinity;
      return chain.segments.filter(({ last }) => last < firstRevision);
    }),
    marks: settled.flatMap((chain) => {
      const [first] = keptIn(chain);
      const firstMs = chain.segments.filter(({ last }) => last >= first?.record.revision)
        .reduce((least, { untilMs }) => Math.min(least, untilMs), first?.chainMs);
      const neededFromMs = first ? chain.clock.findLast(({ sinceMs }) => sinceMs <= firstMs)?.sinceMs ?? 0 : Infinity;
      return chain.marks.filter(({ sinceMs }) => sinceMs < neededFromMs);
    }),
  };
}

/** The snapshots go first, so that one which is left by a crash still has its segments. */
export function namesOf({ bases, segments, marks }: Unneeded): string[] {
  return [...bases.flatMap(({ name }) => [name, recordName(name)]), ...[...segments, ...marks].map(({ name }) => name)];
}

/** Those that fit their records, newest first. */
export function soundBases(chains: Chain[]): Base[] {
  return chains.flatMap((chain) => chain.bases).filter(({ problem }) => !problem).sort(newestFirst);
}

export function highestRevision(chains: Chain[]): number {
  const ofBases = chains.flatMap(({ bases }) => bases.map(({ record }) => record.revision));
  const ofSegments = chains.flatMap(({ segments }) => segments.map(({ last }) => last));
  return [...ofBases, ...ofSegments].reduce((highest, revision) => Math.max(highest, revision), 0);
}

/** The newest snapshot is behind an older one, or behind where an earlier chain ended. `chains` are oldest first. */
export function hasGoneBack(chains: Chain[]): boolean {
  const [newest, ...older] = soundBases(chains);
  if (!newest) return false;
  const earlier = chains.slice(0, chains.findIndex(({ bases }) => bases.includes(newest)));
  return [...older.map(({ record }) => record.revision), highestRevision(earlier)]
    .some((revision) => revision > newest.record.revision);
}

/** Keeps the cluster's newest `keep` snapshots in the journal, whichever node saved them, and all that follows them. */
export async function pruneJournal(journal: Store, options: Omit<PruneOptions, "base" | "node">): Promise<Pruned> {
  const { keep, dryRun, log, signal } = options;
  const chains = (await listChains(journal)).filter(({ clusterId }) => clusterId === options.clusterId);
  const bases = soundBases(chains);
  if (bases.length <= keep) return { pruned: [] };
  const good = options.saved ?? await newestGood(journal, bases, options);
  if (!good || hasGoneBack(chains)) {
    const heldBack = good
      ? "the cluster has gone back in revision, and may have been wiped"
      : "none of its snapshots is good";
    log.warn(`nothing is pruned in ${journal.location}, because ${heldBack}`);
    return { pruned: [], heldBack };
  }
  const doomed = unneeded(chains, [good, ...bases.slice(0, keep)]);
  for (const name of dryRun ? [] : namesOf(doomed)) {
    signal.throwIfAborted();
    await journal.remove(name);
  }
  const what = `${plural(doomed.bases.length, "snapshot")} and ${plural(doomed.segments.length, "segment")}`;
  log.info(`${dryRun ? "would prune" : "pruned"} ${what} in ${journal.location}`);
  return { pruned: doomed.bases.map(({ place }) => place) };
}
