// etcd's `key` bucket: every change that has not been compacted, in the order of its revisions.
import { Buffer } from "node:buffer";
import { decodeKeyValue } from "../../etcd/paging/range-page.ts";
import type { KeyValue } from "../../etcd/kv.ts";
import { type BoltEntry, type BoltReader, malformed } from "./bolt.ts";

// The main revision, "_", the sub revision, and for a deletion "t".
const REVISION_BYTES = 17;

/** A deletion has only its key and its revision, as `modRevision`. */
export interface KeyChange extends KeyValue {
  deleted: boolean;
}

export function mainRevision(bytes: Buffer): number {
  if (bytes.length < 8) throw malformed();
  return Number(bytes.readBigUInt64BE(0));
}

export function revisionKey(main: number, sub: number, deleted: boolean): Buffer {
  const bytes = Buffer.allocUnsafe(REVISION_BYTES + Number(deleted));
  bytes.writeBigUInt64BE(BigInt(main), 0);
  bytes[8] = 0x5f;
  bytes.writeBigUInt64BE(BigInt(sub), 9);
  if (deleted) bytes[REVISION_BYTES] = 0x74;
  return bytes;
}

export function changeIn({ key, value }: BoltEntry): KeyChange {
  try {
    const deleted = key.length > REVISION_BYTES;
    return Object.assign(decodeKeyValue(value), { deleted }, deleted && { modRevision: mainRevision(key) });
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
  for await (const leaf of reader.leaves("key", "backwards")) {
    for (const entry of leaf) {
      const change = changeIn(entry);
      if (change.modRevision <= revision && change.key.equals(key)) return change.deleted ? undefined : change;
    }
  }
}
