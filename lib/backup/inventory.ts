import { isKind, messageOf } from "../core/errors.ts";
import { looksLikeSnapshot, recordName, timeInName } from "./format/names.ts";
import { MAX_RECORD_BYTES, SNAPSHOT_FORMAT, type SnapshotRecord } from "./format/record.ts";
import { placeOf, type Store, type StoredFile } from "./store/store.ts";

const READS_AT_ONCE = 8;

/** A file that is named like a snapshot. Nothing here has read its content. */
export interface Found {
  name: string;
  place: string;
  size: number;
  createdMs: number;
  record?: SnapshotRecord;
  /** Why its record cannot be used, or does not fit the file. */
  problem?: string;
}

export async function describeFile(store: Store, file: StoredFile, hasRecord: boolean = true): Promise<Found> {
  const { name, size } = file;
  const found = { name, size, place: placeOf(store, name), createdMs: timeInName(name) ?? file.modifiedMs };
  const bytes = hasRecord ? await store.readSmall(recordName(name), MAX_RECORD_BYTES) : undefined;
  if (!bytes) return found;
  try {
    const record = SNAPSHOT_FORMAT.decode(bytes);
    const problem = record.size === size ? undefined : `it has ${size} bytes, and its record says ${record.size}`;
    return { ...found, createdMs: Date.parse(record.createdAt), record, problem };
  } catch (error) {
    if (!isKind(error, "usage")) throw error;
    return { ...found, problem: messageOf(error) };
  }
}

/** Newest first. `wanted` spares the reading of records that the caller has no use for. */
export async function findSnapshots(
  store: Store,
  wanted: (name: string) => boolean = () => true,
  listing?: StoredFile[],
): Promise<Found[]> {
  const files = listing ?? await store.list();
  const names = new Set(files.map(({ name }) => name));
  const hasRecord = ({ name }: StoredFile): boolean => names.has(recordName(name));
  const snapshots = files.filter((file) => (looksLikeSnapshot(file.name) || hasRecord(file)) && wanted(file.name));
  const found: Found[] = [];
  for (let next = 0; next < snapshots.length; next += READS_AT_ONCE) {
    const batch = snapshots.slice(next, next + READS_AT_ONCE);
    found.push(...await Promise.all(batch.map((file) => describeFile(store, file, hasRecord(file)))));
  }
  return found.sort(newestFirst);
}

export function newestFirst(a: Found, b: Found): number {
  return b.createdMs - a.createdMs || (a.place < b.place ? 1 : -1);
}
