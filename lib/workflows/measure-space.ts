// Where `du` gets its figures: from a backup, from a member's snapshot, or from reading the keys.
import { Buffer } from "node:buffer";
import { BoltReader } from "../backup/format/bolt.ts";
import type { Pair } from "../backup/format/bolt-writer.ts";
import { changeIn, storedChanges } from "../backup/format/keys.ts";
import { pagedSource } from "../backup/format/source.ts";
import type { Past } from "../backup/past.ts";
import { chooseDonor, type Donor, download } from "../backup/save/download.ts";
import { Scratch } from "../backup/store/scratch.ts";
import { requireRoom } from "../backup/store/writable.ts";
import type { Cluster } from "../cluster/cluster.ts";
import { isKind, messageOf } from "../core/errors.ts";
import { plural } from "../core/text.ts";
import { wastedBytes } from "../etcd/status.ts";
import { findQuotas, sampleForQuotas } from "../inspect/quotas.ts";
import { estimateSpace } from "../inspect/space/estimate.ts";
import type { SpaceTally } from "../inspect/space/space-tally.ts";
import { requireKeptRevision } from "../kv/source.ts";
import type { Reporting } from "../sys/log.ts";

/** What a tally does not say. What could not be learnt is null. */
export interface Measured {
  revision: number;
  history: "counted" | "estimated" | "unknown";
  /** The member whose database the sizes describe. */
  member: string | null;
  dbSizeBytes: number | null;
  freeBytes: number | null;
  quotaBytes: number | null;
}

export interface MeasureOptions extends Reporting {
  revision?: number;
  estimate: boolean;
  /** Where a snapshot may go. */
  folder: string;
}

export async function measureBackup(past: Past, tally: SpaceTally, reporting: Reporting): Promise<Measured> {
  const { revision, reader } = past;
  await tallyChanges(reporting, past.changes(), tally, revision);
  const sizes = { dbSizeBytes: reader.meta.usedBytes, freeBytes: await freeBytesIn(reader), quotaBytes: null };
  return { revision, history: "counted", member: null, ...sizes };
}

export async function measureCluster(cluster: Cluster, tally: SpaceTally, options: MeasureOptions): Promise<Measured> {
  const view = await cluster.open();
  if (options.revision !== undefined) {
    await requireKeptRevision(cluster, options.revision, Buffer.from(tally.grouping.base, "latin1"));
  }
  const donor = chooseDonor(view, []);
  const counted = options.estimate || view.kine ? undefined : await tallySnapshot(cluster, donor, tally, options);
  const revision = counted?.revision ?? await estimateSpace(cluster, tally, options.revision, options.progress);
  const history = counted ? "counted" : view.kine ? "unknown" : "estimated";
  return { revision, history, ...await sizesOf(cluster, counted?.donor ?? donor) };
}

/** Gives nothing, and leaves the tally empty, if no snapshot can be had. */
async function tallySnapshot(
  cluster: Cluster,
  donor: Donor | undefined,
  tally: SpaceTally,
  { folder, revision, log, signal, progress }: MeasureOptions,
): Promise<{ revision: number; donor: Donor } | undefined> {
  const reporting = { log, signal, progress };
  const giveUp = (why: string): undefined =>
    void log.warn(`the history is only estimated, for want of a snapshot: ${why}`);
  if (!donor) return giveUp("no member tells this user its status");
  const newScratch = async (): Promise<Scratch> => {
    await requireRoom(folder, donor.status.dbSizeBytes);
    return await Scratch.create(folder, "du", false);
  };
  const copy = await download(cluster, { view: cluster.view, donor }, newScratch, {
    ...reporting,
    allowStale: false,
    forLook: true,
  })
    .catch((error) => isKind(error, "denied", "failed") ? giveUp(messageOf(error)) : Promise.reject(error));
  if (!copy) return;
  await using scratch = copy.scratch;
  const reader = await BoltReader.open(await pagedSource(scratch.file, signal));
  await tallyChanges(reporting, storedChanges(reader), tally, revision ??= copy.revision);
  return { revision, donor: copy.donor };
}

async function tallyChanges(
  { progress }: Reporting,
  pages: AsyncIterable<Pair[]>,
  tally: SpaceTally,
  lastRevision: number,
): Promise<void> {
  let read = 0;
  for await (const entries of pages) {
    for (const entry of entries) {
      const change = changeIn(entry);
      if (change.modRevision > lastRevision) return;
      tally.addChange(change);
    }
    progress.show(`read ${plural(read += entries.length, "change")}`);
  }
}

async function sizesOf(cluster: Cluster, donor: Donor | undefined): Promise<Omit<Measured, "revision" | "history">> {
  const { view, access, signal } = cluster;
  const unknown = { member: null, dbSizeBytes: donor?.status.dbSizeBytes ?? null, freeBytes: null, quotaBytes: null };
  if (!donor || view.kine) return unknown;
  const quotas = await findQuotas(view, { access, samples: await sampleForQuotas(view, access, signal) }, signal);
  const quota = quotas.get(donor.id) ?? 0;
  return { ...unknown, member: donor.name, freeBytes: wastedBytes(donor.status), quotaBytes: quota > 0 ? quota : null };
}

/** etcd stores no list of its free pages, so they are those that a walk through every bucket does not read. */
async function freeBytesIn({ source, meta }: BoltReader): Promise<number> {
  const lengths = { previousAt: -1, previous: 0, sum: 0 };
  const reader = await BoltReader.open({
    ...source,
    readInto(target, offset) {
      // The start has two meta pages, and a page that overflows is read again in full.
      if (offset === lengths.previousAt) lengths.sum -= lengths.previous;
      lengths.sum += lengths.previous = offset === 0 ? 2 * meta.pageBytes : target.length;
      lengths.previousAt = offset;
      return source.readInto(target, offset);
    },
  });
  for (const bucket of reader.buckets.keys()) for await (const _ of reader.leaves(bucket));
  return Math.max(0, meta.usedBytes - lengths.sum);
}
