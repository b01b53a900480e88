// What a restore does with each key, and how keys are grouped into transactions.
import { Buffer } from "node:buffer";
import { COMPACT_KEY, type KeyValue } from "../../etcd/kv.ts";
import { startsWith } from "../keyspace.ts";

export const SKIPS = [
  "same",
  "differs",
  "changed",
  "leaseGone",
  "reserved",
  "ownerGone",
  "deleting",
  "addressTaken",
] as const;
export type Skip = typeof SKIPS[number];
export type Fate = "create" | "overwrite" | Skip;

/** What a restore puts back of a key. */
export type SavedKey = Pick<KeyValue, "key" | "value" | "lease">;

const OWN_PREFIX = Buffer.from("/quorate/v1/");
const COMPACT_KEY_BYTES = Buffer.from(COMPACT_KEY);
// etcd's defaults are 128 operations and 1.5 MiB.
const BATCH_KEYS = 128;
const BATCH_BYTES = 1_000_000;
const FRAMING_BYTES = 64;

export function isWrite(fate: Fate): fate is "create" | "overwrite" {
  return fate === "create" || fate === "overwrite";
}

/** An old reservation would stop maintenance, and an old compact_rev_key would mislead the API servers. */
export function isReserved(key: Buffer): boolean {
  return startsWith(key, OWN_PREFIX) || key.equals(COMPACT_KEY_BYTES);
}

/** `beganAt` is the cluster's revision when the restore began. */
export function fateOf(
  old: SavedKey,
  present: KeyValue | undefined,
  terms: { overwrite: boolean; beganAt: number },
): Fate {
  if (!present) return "create";
  if (present.value.equals(old.value)) return "same";
  if (present.modRevision > terms.beganAt) return "changed";
  return terms.overwrite ? "overwrite" : "differs";
}

/** In key order, and without those that another covers, so that no key comes twice. */
export function distinctPrefixes(prefixes: Buffer[]): Buffer[] {
  return prefixes.toSorted(Buffer.compare)
    .filter((prefix, index, sorted) => !sorted.slice(0, index).some((earlier) => startsWith(prefix, earlier)));
}

/** Keys that belong in one transaction. */
export interface KeyGroup {
  /** No transaction spans two waves. */
  wave: number;
  positions: number[];
}

/** What a key adds to a transaction. It is sent twice: in the guard and in the put. */
export function requestBytes(keyBytes: number, valueBytes: number): number {
  return 2 * keyBytes + valueBytes + FRAMING_BYTES;
}

/** Packs groups into what one transaction can take. It splits only a group that fits in none. */
export function* restoreBatches(
  groups: Iterable<KeyGroup>,
  bytesOf: (position: number) => number,
): Generator<KeyGroup> {
  let batch: KeyGroup = { wave: 0, positions: [] };
  let bytes = 0;
  const hasRoom = (count: number, size: number): boolean =>
    batch.positions.length + count <= BATCH_KEYS && bytes + size <= BATCH_BYTES;
  function* startBatch(wave: number): Generator<KeyGroup> {
    if (batch.positions.length > 0) yield batch;
    [batch, bytes] = [{ wave, positions: [] }, 0];
  }
  for (const { wave, positions } of groups) {
    const groupBytes = positions.reduce((sum, position) => sum + bytesOf(position), 0);
    if (wave !== batch.wave || !hasRoom(positions.length, groupBytes)) yield* startBatch(wave);
    for (const position of positions) {
      if (!hasRoom(1, bytesOf(position))) yield* startBatch(wave);
      batch.positions.push(position);
      bytes += bytesOf(position);
    }
  }
  if (batch.positions.length > 0) yield batch;
}
