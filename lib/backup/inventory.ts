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
  /** Why it or its record cannot be used, or why the two do not fit. */
  problem?: string;
}

export async function describeFile(store: Store, file: StoredFile, hasRecord: boolean = true): Promise<Found> {
  const { name, size, modifiedMs, problem } = file;
  const found = { name, size, place: placeOf(store, name), createdMs: timeInName(name, modifiedMs) ?? modifiedMs };
  if (problem) return { ...found, problem };
  try {
    const bytes = hasRecord ? await store.readSmall(recordName(name), MAX_RECORD_BYTES) : undefined;
    if (!bytes) return found;
    const record = SNAPSHOT_FORMAT.decode(bytes);
    const problem = record.size === size ? undefined : `it has ${size} bytes, and its record says ${record.size}`;
    return { ...found, createdMs: Date.parse(record.createdAt), record, problem };
  } catch (error) {
    // Anything but an outage is this one file's fault.
    if (!isKind(error, "usage", "failed", "denied")) throw error;
    return { ...found, problem: messageOf(error) };
  }
}

/** Those among the store's `files`, newest first. `wanted` spares the reading of records that are of no use. */
export async function findSnapshots(
  store: Store,
  files: StoredFile[],
  wanted: (name: string) => boolean = () => true,
): Promise<Found[]> {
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
