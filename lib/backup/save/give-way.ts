// Deletes the oldest scheduled backups from a disk on which etcd, or a newer backup, needs their room.
import type { Cluster } from "../../cluster/cluster.ts";
import { formatSize } from "../../core/units.ts";
import { currentRevision } from "../../etcd/status.ts";
import { recordName } from "../format/names.ts";
import { type Base, type Chain, JOURNAL_FOLDER, listChains } from "../journal/chain.ts";
import { hasGoneBack, highestRevision, namesOf, soundBases, unneeded } from "../journal/upkeep.ts";
import { inSeries, type Recorded, signOfWipe, surplus } from "../series.ts";
import { lockLocation } from "../store/folder-store.ts";
import { type DiskRoom, lockReserve, measureRoom } from "../store/reserve.ts";
import type { Store } from "../store/store.ts";
import type { BackupOptions } from "./backup.ts";
import { chooseWhatGivesWay } from "./give-way-rule.ts";
import { findByName, newestGood } from "./prune.ts";
import { isEncrypting } from "./save.ts";

interface Deletion {
  what: string;
  store: Store;
  names: string[];
  bytes: number;
  createdMs: number;
}

export interface GiveWayOptions extends BackupOptions {
  /**
   * What may go of the journal. Only a process that follows may ask for its old part, and only the writer for all, which
   * adds the changes since its newest snapshot as a last resort. Default: nothing.
   */
  journal?: "old" | "all";
}

/**
 * Sees that `wanted` fits beside etcd's reserve, if deleting can do that. It follows `prune`'s guards, so with no `keep`
 * it deletes nothing. Says which backups went.
 */
export async function giveWay(
  cluster: Cluster,
  store: Store,
  wanted: number | "snapshot",
  options: GiveWayOptions,
): Promise<"none" | "oldest" | "newest"> {
  const { log, signal } = options;
  if (store.s3 || options.keep === undefined) return "none";
  const room = await measureWithoutTransit(store.location);
  if (!room) return "none";
  const { freeBytes, reserveBytes } = room;
  const spareBytes = freeBytes - reserveBytes;
  if (reserveBytes === 0 || (wanted !== "snapshot" && spareBytes >= wanted)) return "none";
  // Without a quorum, the backups may be all that there is.
  const { clusterId, members } = await cluster.open({ signal });
  const copies = options.compress || isEncrypting(options) ? 2 : 1;
  const snapshotBytes = copies * Math.max(...members.map(({ status }) => status?.dbSizeBytes ?? 0));
  const need = { spareBytes, snapshotBytes, wantedBytes: wanted === "snapshot" ? snapshotBytes : wanted };
  if (spareBytes >= need.wantedBytes) return "none";
  using lock = await lockLocation(store, "to delete");
  if (!lock) return "none";

  using journal = await store.within(JOURNAL_FOLDER, false);
  const series = inSeries(await findByName(store, options), { ...options, clusterId }, Date.now());
  const chains = (await listChains(journal)).filter((chain) => chain.clusterId === clusterId);
  // A cluster that has just been wiped has no backup yet that would show it.
  const revision = await cluster.call((client) => currentRevision(client, signal));
  const isAhead = series.some(({ record }) => record.revision > revision) || highestRevision(chains) > revision;
  if (isAhead || signOfWipe(series, Date.now()) || hasGoneBack(chains)) return "none";
  const bases = options.journal ? soundBases(chains) : [];
  const sizes = new Map((bases.length > 0 ? await journal.list(() => true) : []).map(({ name, size }) => [name, size]));
  const plan = (goodSnapshot?: Recorded, goodBase?: Recorded): { chosen: Deletion[]; newest?: Deletion } => {
    const inJournal = goodBase && journalDeletions(journal, chains, bases, goodBase, sizes);
    const old = [...goodSnapshot ? snapshotDeletions(store, series, goodSnapshot) : [], ...inJournal?.old ?? []];
    const newest = options.journal === "all" ? inJournal?.newest : undefined;
    return { newest, chosen: chooseWhatGivesWay(old.sort((a, b) => a.createdMs - b.createdMs), newest, need) };
  };
  // Reading whole snapshots is spared where nothing could come of it.
  if (plan(series[0], bases[0]).chosen.length === 0) return "none";
  const { chosen, newest } = plan(await newestGood(store, series, options), await newestGood(journal, bases, options));
  for (const { what, store, names, bytes } of chosen) {
    for (const name of names) await store.remove(name);
    log.warn(`deleted ${what}, ${formatSize(bytes)}, to keep ${formatSize(reserveBytes)} free for etcd`);
  }
  return newest && chosen.includes(newest) ? "newest" : chosen.length > 0 ? "oldest" : "none";
}

/** Nothing, while some process has a file in transit on that disk. */
async function measureWithoutTransit(path: string): Promise<DiskRoom | undefined> {
  using alone = await lockReserve(path, "measure");
  return alone && await measureRoom(path);
}

function snapshotDeletions(store: Store, series: Recorded[], good: Recorded): Deletion[] {
  return surplus(series, 1, good.name).map(({ name, place, size, createdMs }) => (
    { what: place, store, names: [name, recordName(name)], bytes: size, createdMs }
  ));
}

/** Each of `old` is one snapshot with the segments up to the next. `bases` are newest first. */
function journalDeletions(
  journal: Store,
  chains: Chain[],
  bases: Base[],
  good: Recorded,
  sizes: Map<string, number>,
): { old: Deletion[]; newest: Deletion } {
  const gone = new Set<string>();
  const deletion = (what: string, all: string[], createdMs: number): Deletion => {
    const names = all.filter((name) => !gone.has(name));
    for (const name of names) gone.add(name);
    return {
      what,
      store: journal,
      names,
      createdMs,
      bytes: names.reduce((sum, name) => sum + (sizes.get(name) ?? 0), 0),
    };
  };
  const goodIndex = bases.findIndex(({ name }) => name === good.name);
  const old = bases.map((base, index) => ({ base, kept: bases.slice(0, index) })).slice(goodIndex + 1).reverse()
    .map(({ base, kept }) =>
      deletion(`${base.place} and its segments`, namesOf(unneeded(chains, kept)), base.createdMs)
    );
  // From the end, so that what a crash leaves has no hole.
  const rest = chains.flatMap(({ segments }) => segments.map(({ name }) => name)).reverse();
  return { old, newest: deletion(`the segments in ${journal.location}`, rest, Infinity) };
}
