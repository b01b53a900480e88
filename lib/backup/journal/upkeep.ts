// Retention and verification of chains. Neither needs a key.
import { QuorateError } from "../../core/errors.ts";
import { plural } from "../../core/text.ts";
import { recordName } from "../format/names.ts";
import { newestFirst } from "../inventory.ts";
import { newestGood, type Pruned, type PruneOptions } from "../save/prune.ts";
import type { Recorded } from "../series.ts";
import { placeOf, type Store } from "../store/store.ts";
import { type VerifyOptions, verifySnapshot } from "../verify.ts";
import { type Chain, listChains, refuseMissing, type Span, spansOf } from "./chain.ts";
import { blameSegment, checkSegment, type Segment } from "./segment.ts";

/** What is not needed to reach any moment from the kept snapshots on. `chains` are one cluster's, oldest first. */
export function unneeded(chains: Chain[], kept: Recorded[]): { bases: Recorded[]; segments: Segment[] } {
  const keptIn = (chain: Chain): Recorded[] =>
    chain.bases.filter(({ name }) => kept.some((base) => base.name === name));
  // A later one may still be saving its first snapshot.
  const settled = chains.slice(0, chains.findLastIndex((chain) => keptIn(chain).length > 0) + 1);
  return {
    bases: settled.flatMap((chain) => chain.bases.filter((base) => !keptIn(chain).includes(base))),
    segments: settled.flatMap((chain) => {
      const firstRevision = keptIn(chain)[0]?.record.revision ?? Infinity;
      return chain.segments.filter(({ last }) => last < firstRevision);
    }),
  };
}

/** Keeps the cluster's newest `keep` snapshots in the journal, whichever node saved them, and all that follows them. */
export async function pruneJournal(journal: Store, options: Omit<PruneOptions, "base" | "node">): Promise<Pruned> {
  const { keep, dryRun, log, signal } = options;
  const chains = (await listChains(journal)).filter(({ clusterId }) => clusterId === options.clusterId);
  const bases = chains.flatMap((chain) => chain.bases).filter(({ problem }) => !problem).sort(newestFirst);
  if (bases.length <= keep) return { pruned: [] };
  const good = options.saved ?? await newestGood(journal, bases, options);
  const wiped = bases.some(({ record }) => record.revision > bases[0].record.revision);
  if (!good || wiped) {
    const heldBack = good
      ? "the cluster has gone back in revision, and may have been wiped"
      : "none of its snapshots is good";
    log.warn(`nothing is pruned in ${journal.location}, because ${heldBack}`);
    return { pruned: [], heldBack };
  }
  const doomed = unneeded(chains, [good, ...bases.slice(0, keep)]);
  // The snapshots go first, so that one which is left by a crash still has its segments.
  const names = [
    ...doomed.bases.flatMap(({ name }) => [name, recordName(name)]),
    ...doomed.segments.map(({ name }) => name),
  ];
  for (const name of dryRun ? [] : names) {
    signal.throwIfAborted();
    await journal.remove(name);
  }
  const what = `${plural(doomed.bases.length, "snapshot")} and ${plural(doomed.segments.length, "segment")}`;
  log.info(`${dryRun ? "would prune" : "pruned"} ${what} in ${journal.location}`);
  return { pruned: doomed.bases.map(({ place }) => place) };
}

/** Reads every file of the chain. Gives the moments that it has. */
export async function verifyChain(journal: Store, chain: Chain, options: VerifyOptions): Promise<Span> {
  for (const { name } of chain.bases) await verifySnapshot(journal, name, options);
  for (const [index, segment] of chain.segments.entries()) {
    options.progress.show(`verifying revision ${segment.last}`, index / chain.segments.length);
    // One that has gone was merged or pruned meanwhile, or else the next listing misses it.
    using source = await journal.open(segment.name);
    await (source && checkSegment(source, segment, options))?.catch((error) => {
      throw blameSegment(error, placeOf(journal, segment.name), segment);
    });
  }
  const spans = (await listChains(journal)).filter(({ id }) => id === chain.id).flatMap(spansOf);
  if (spans.length === 0) throw new QuorateError("not-found", `chain ${chain.id} has no snapshot to start from`);
  spans.forEach(refuseMissing);
  return { ...spans.at(-1)!, fromRevision: spans[0].fromRevision, fromMs: spans[0].fromMs };
}
