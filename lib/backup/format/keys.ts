// etcd's `key` bucket: every change that has not been compacted, in the order of its revisions.
import { Buffer } from "node:buffer";
import { decodeKeyValue } from "../../etcd/paging/range-page.ts";
import type { KeyValue } from "../../etcd/kv.ts";
import { type BoltReader, malformed } from "./bolt.ts";
import type { Pair } from "./bolt-writer.ts";

// The main revision, "_", the sub revision, and for a deletion "t".
export const REVISION_BYTES = 17;

/** A deletion has only its key and its revision, as `modRevision`. */
export interface KeyChange extends KeyValue {
  deleted: boolean;
}

export function mainRevision(bytes: Buffer): number {
  if (bytes.length < 8) throw malformed();
  return bytes.readUInt32BE(0) * 2 ** 32 + bytes.readUInt32BE(4);
}

export function revisionKey(main: number, sub: number, deleted: boolean): Buffer {
  const bytes = Buffer.allocUnsafe(REVISION_BYTES + Number(deleted)).fill(0);
  bytes.writeBigUInt64BE(BigInt(main), 0);
  bytes[8] = 0x5f;
  bytes.writeUInt32BE(sub, 13);
  if (deleted) bytes[REVISION_BYTES] = 0x74;
  return bytes;
}

export function isDeletion({ key }: Pair): boolean {
  return key.length > REVISION_BYTES;
}

/** etcdutl's `--bump-revision` leaves one, with no value and of no key, and no compaction removes it. */
export function isRevisionBump({ value }: Pair): boolean {
  return value.length === 0;
}

/** The changes up to `revision`, oldest first, a page at a time. */
export async function* storedChanges(reader: BoltReader, revision: number = Infinity): AsyncGenerator<Pair[]> {
  for await (const leaf of reader.leaves("key")) {
    yield leaf.filter((entry) => mainRevision(entry.key) <= revision && !isRevisionBump(entry));
  }
}

/** Which key has changed, in Latin-1. For passes over millions of changes, which need no more than that. */
export function changedKey({ value }: Pair): string {
  let [length, at] = [0, 1];
  for (let shift = 0; shift === 0 || (value[at - 1] > 0x7f && shift < 28); shift += 7) {
    length |= (value[at++] & 0x7f) << shift;
  }
  if (value[0] !== 0x0a || at + length > value.length) throw malformed();
  return value.toString("latin1", at, at + length);
}

export function changeIn(entry: Pair): KeyChange {
  try {
    const deleted = isDeletion(entry);
    return Object.assign(decodeKeyValue(entry.value), { deleted }, deleted && { modRevision: mainRevision(entry.key) });
  } catch {
    throw malformed();
  }
}

/** One key as it was at `revision`, by default the last. */
export async function findInSnapshot(
  reader: BoltReader,
  key: Buffer,
  revision: number = Infinity,
): Promise<KeyValue | undefined> {
  const wanted = key.toString("latin1");
  const entry = await reader.findLast(
    "key",
    (each) => mainRevision(each.key) <= revision && !isRevisionBump(each) && changedKey(each) === wanted,
  );
  return entry && !isDeletion(entry) ? changeIn(entry) : undefined;
}
