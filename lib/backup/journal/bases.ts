// Gives a chain its snapshots, and sees that its files stay.
import { messageOf } from "../../core/errors.ts";
import { sleep } from "../../sys/time.ts";
import { findDonor } from "../save/download.ts";
import { saveSnapshot } from "../save/save.ts";
import { spareBytes } from "../store/reserve.ts";
import type { Store } from "../store/store.ts";
import { type Chain, describeMissing, JOURNAL_FOLDER, listChains, spansOf } from "./chain.ts";
import { ChainBroken } from "./feed.ts";
import { type Recording, TICK_MS } from "./recording.ts";
import { NO_MARK } from "./segment.ts";
import { pruneJournal } from "./upkeep.ts";
import type { ChainWriter } from "./writer.ts";

const LOOK_OVER_TICKS = 60;
const BASE_RETRY_MS = 30_000;
const MARK_WAIT_MS = 2000;
const MARK_POLL_MS = 20;
const LEAST_SEGMENT_BYTES = 16e6;

/** The watch has begun before the first snapshot, so no compaction can come between the two. */
export async function keepBases({ parts, options, writer, users }: Recording): Promise<never> {
  const { cluster, journal, chain, memory: { clock } } = parts;
  const { signal, log, keep, status } = options;
  let newest: { chainMs: number; size: number } | undefined = chain.bases.at(-1);
  let bytesBefore = 0;
  const announce = (): void =>
    log.info(`journalling into ${journal.location.slice(0, -JOURNAL_FOLDER.length - 1)}`, { chain: chain.id });
  const isDue = async (): Promise<boolean> => {
    if (!newest || options.schedule(Date.now() - (clock.now() - newest.chainMs)) <= Date.now()) return true;
    // On a disk that is filling, only a newer snapshot lets the older segments give way.
    const since = writer.storedBytes - bytesBefore;
    return !journal.s3 && keep !== undefined && since > Math.max(2 * newest.size, LEAST_SEGMENT_BYTES) &&
      since > await spareBytes(journal.location);
  };
  if (newest) announce();
  for (let ticks = 1;; ticks++, await sleep(TICK_MS, signal)) {
    if (newest && ticks % LOOK_OVER_TICKS === 0) await requireFiles(journal, chain);
    if (!await isDue()) continue;
    const first = newest === undefined;
    try {
      await parts.makeRoom("snapshot");
      const asBase = { ...options, base: chain.id, allowStale: false, chainTime: (): number => clock.now() };
      const saved = await saveSnapshot(cluster, await findDonor(cluster, asBase), journal, asBase);
      [newest, bytesBefore] = [{ chainMs: saved.record.chainMs!, size: saved.size }, writer.storedBytes];
      users.saved ??= saved.record.authVersion;
      status.setProblem("snapshot", undefined);
      // A chain can be resumed only once it has a segment. A gap is the worst time to delete what came before it.
      if (first) await awaitMark(writer, signal).then(() => writer.flush()).then(announce);
      else if (keep !== undefined) await pruneJournal(journal, { ...options, keep, clusterId: chain.clusterId, saved });
    } catch (error) {
      signal.throwIfAborted();
      if (error instanceof ChainBroken) throw error;
      status.setProblem("snapshot", `the journal's snapshot failed: ${messageOf(error)}`, error);
      await sleep(first ? 5 * TICK_MS : BASE_RETRY_MS, signal);
    }
  }
}

/** A segment with no mark of its last revision cannot be resumed. That revision may have no changes, so the wait is short. */
async function awaitMark({ reach }: ChainWriter, signal: AbortSignal): Promise<void> {
  const giveUpAt = performance.now() + MARK_WAIT_MS;
  while (reach.mark === NO_MARK && reach.last > 1 && performance.now() < giveUpAt) await sleep(MARK_POLL_MS, signal);
}

/** Somebody may delete files while we write. */
async function requireFiles(journal: Store, { id }: Chain): Promise<void> {
  const spans = (await listChains(journal)).filter((chain) => chain.id === id).flatMap(spansOf);
  const missing = spans.length === 0 ? "its snapshots are gone" : spans.map(describeMissing).find(Boolean);
  if (missing) throw new ChainBroken(missing);
}
