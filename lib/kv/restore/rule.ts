// What a restore does with each key, and how keys are grouped into transactions.
import { Buffer } from "node:buffer";
import { COMPACT_KEY, type KeyValue } from "../../etcd/kv.ts";
import { startsWith } from "../keyspace.ts";

export type Skip = "same" | "differs" | "changed" | "leaseGone" | "reserved";
export type Fate = "create" | "overwrite" | Skip;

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
  old: KeyValue,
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

/** Regroups pages into what one transaction can take. The bytes are copied, since a page's do not last. */
export async function* restoreBatches(pages: AsyncIterable<{ kvs: KeyValue[] }>): AsyncGenerator<KeyValue[]> {
  let batch: KeyValue[] = [];
  let bytes = 0;
  for await (const { kvs } of pages) {
    for (const kv of kvs) {
      // The key is sent twice: in the guard and in the put.
      const size = 2 * kv.key.length + kv.value.length + FRAMING_BYTES;
      if (batch.length === BATCH_KEYS || (batch.length > 0 && bytes + size > BATCH_BYTES)) {
        yield batch;
        [batch, bytes] = [[], 0];
      }
      batch.push({ ...kv, key: Buffer.from(kv.key), value: Buffer.from(kv.value) });
      bytes += size;
    }
  }
  if (batch.length > 0) yield batch;
}
