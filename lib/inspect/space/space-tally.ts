// Adds up where the bytes are. It does no I/O.
import { Buffer } from "node:buffer";
import { type Grouping, type PrefixSize, PrefixSizes, storedBytes } from "../../core/prefix.ts";
import type { KeyValue } from "../../etcd/kv.ts";
import { type KeySize, KeyTable } from "../../core/key-table.ts";

export interface SpaceTotals extends Omit<PrefixSize, "prefix"> {
  /** Largest first, by live data and history together. Names have a character for each byte. */
  prefixes: PrefixSize[];
  largestKeys: (KeySize & { key: string })[];
}

type Stored = Pick<KeyValue, "key" | "value" | "createRevision" | "version">;

const NOTHING: KeySize = { liveBytes: 0, historyBytes: 0, changes: 0 };

/** Give it either every stored change, or every key's two ends. */
export class SpaceTally {
  readonly #base: Buffer;
  readonly #table = new KeyTable();
  readonly #prefixes: PrefixSizes;
  #largest = new Map<string, KeySize>();
  #smallestKept = 0;

  /** It reports `rows` prefixes, and as many keys. */
  constructor(readonly grouping: Grouping, readonly rows: number) {
    this.#base = Buffer.from(grouping.base, "latin1");
    this.#prefixes = new PrefixSizes(grouping);
  }

  /** Each key's changes must come oldest first. Keys outside the base are ignored. */
  addChange({ key, value, deleted }: Pick<KeyValue, "key" | "value"> & { deleted: boolean }): void {
    if (this.#base.length > 0 && !key.subarray(0, this.#base.length).equals(this.#base)) return;
    const bytes = key.length + value.length;
    const before = this.#table.replace(key, bytes, deleted);
    const liveBytes = deleted ? 0 : bytes;
    const historyBytes = storedBytes(before) + bytes - liveBytes;
    this.#count(key, before, { liveBytes, historyBytes, changes: before.changes + 1 });
  }

  /** Estimates a key's history from its versions at the oldest revision and now. One of the two may be absent. */
  addEnds(oldest: Stored | undefined, now: Stored | undefined): void {
    const { key } = (now ?? oldest)!;
    const [first, liveBytes] = [oldest, now].map((kv) => kv ? key.length + kv.value.length : 0);
    if (oldest && oldest.createRevision === now?.createRevision) {
      const older = Math.max(0, now.version - oldest.version);
      const historyBytes = older && Math.round(first + (older - 1) * (first + liveBytes) / 2);
      return this.#count(key, NOTHING, { liveBytes, historyBytes, changes: older + 1 });
    }
    // The oldest, if there is one, was deleted since.
    const versions = now ? Math.max(1, now.version) : 0;
    const historyBytes = (oldest ? first + key.length : 0) + Math.max(0, versions - 1) * liveBytes;
    this.#count(key, NOTHING, { liveBytes, historyBytes, changes: (oldest ? 2 : 0) + versions });
  }

  totals(): SpaceTotals {
    const all = this.#prefixes.largestFirst();
    const sum = (field: "keys" | "liveBytes" | "historyBytes"): number => all.reduce((n, size) => n + size[field], 0);
    return {
      keys: sum("keys"),
      liveBytes: sum("liveBytes"),
      historyBytes: sum("historyBytes"),
      prefixes: all.slice(0, this.rows),
      largestKeys: this.#ranked().map(([key, size]) => ({ key, ...size })),
    };
  }

  #count(key: Buffer, before: KeySize, after: KeySize): void {
    const name = key.toString("latin1");
    const prefix = this.#prefixes.of(name);
    prefix.keys += Math.sign(after.liveBytes) - Math.sign(before.liveBytes);
    prefix.liveBytes += after.liveBytes - before.liveBytes;
    prefix.historyBytes += after.historyBytes - before.historyBytes;
    // A key only grows, so one that is dropped here comes back with its full size if it ever belongs.
    if (storedBytes(after) <= this.#smallestKept) return;
    if (this.#largest.set(name, after).size < 2 * this.rows) return;
    const kept = this.#ranked();
    this.#largest = new Map(kept);
    this.#smallestKept = storedBytes(kept.at(-1)![1]);
  }

  #ranked(): [string, KeySize][] {
    return [...this.#largest].sort(([, a], [, b]) => storedBytes(b) - storedBytes(a)).slice(0, this.rows);
  }
}
