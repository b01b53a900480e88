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
export interface KeyGroup<T> {
  /** No transaction spans two waves. */
  wave: number;
  keys: T[];
}

/** Packs groups into what one transaction can take. It splits only a group that fits in none. */
export function* restoreBatches<T extends { key: string; valueBytes: number }>(
  groups: Iterable<KeyGroup<T>>,
): Generator<KeyGroup<T>> {
  // The key is sent twice: in the guard and in the put.
  const sizeOf = ({ key, valueBytes }: T): number => 2 * key.length + valueBytes + FRAMING_BYTES;
  let batch: KeyGroup<T> = { wave: 0, keys: [] };
  let bytes = 0;
  const hasRoom = (count: number, size: number): boolean =>
    batch.keys.length + count <= BATCH_KEYS && bytes + size <= BATCH_BYTES;
  function* startBatch(wave: number): Generator<KeyGroup<T>> {
    if (batch.keys.length > 0) yield batch;
    [batch, bytes] = [{ wave, keys: [] }, 0];
  }
  for (const { wave, keys } of groups) {
    const groupBytes = keys.reduce((sum, key) => sum + sizeOf(key), 0);
    if (wave !== batch.wave || !hasRoom(keys.length, groupBytes)) yield* startBatch(wave);
    for (const key of keys) {
      if (!hasRoom(1, sizeOf(key))) yield* startBatch(wave);
      batch.keys.push(key);
      bytes += sizeOf(key);
    }
  }
  if (batch.keys.length > 0) yield batch;
}
