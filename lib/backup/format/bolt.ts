// Just enough of bbolt's file format to look into a snapshot. The layout is that of bbolt's page.go and db.go.
import { Buffer } from "node:buffer";
import { Damage, readRange, type Source } from "./source.ts";

const MAGIC = 0xed0cdaed;
const PAGE_HEADER_BYTES = 16;
const ELEMENT_BYTES = 16;
const BUCKET_HEADER_BYTES = 16;
const META_CHECKSUM_AT = 72;
const MAX_PAGE_BYTES = 65536;
const BRANCH = 1;
const LEAF = 2;
// A page with its overflow holds a few values, and etcd advises 10 MiB for one.
const MAX_NODE_BYTES = 256 * 1024 * 1024;
const MAX_PENDING_PAGES = 100_000;
const MAX_BUCKETS = 1000;
const MAX_SMALL_BUCKET = 10_000;

/** For the writer. */
export const BOLT = { MAGIC, PAGE_HEADER_BYTES, ELEMENT_BYTES, BUCKET_HEADER_BYTES, META_CHECKSUM_AT, BRANCH, LEAF };
/** Enough of a file's start to hold both meta pages. */
export const HEAD_BYTES = 2 * MAX_PAGE_BYTES;

export interface Meta {
  pageBytes: number;
  rootPage: number;
  /** The length of the pages in use. A snapshot has exactly these; a live database file may have more. */
  usedBytes: number;
  transaction: number;
}

export function hasBoltMagic(head: Buffer): boolean {
  return head.length >= 20 && head.readUInt32LE(PAGE_HEADER_BYTES) === MAGIC;
}

/** The newer of the two meta pages that are intact. */
export function parseMeta(head: Buffer): Meta | undefined {
  const first = metaAt(head, 0);
  const second = metaAt(head, first?.pageBytes ?? 4096);
  return second && (!first || second.transaction > first.transaction) ? second : first;
}

function metaAt(head: Buffer, offset: number): Meta | undefined {
  const page = head.subarray(offset);
  if (page.length < META_CHECKSUM_AT + 8 || !hasBoltMagic(page)) return undefined;
  if (fnv1a(page.subarray(PAGE_HEADER_BYTES, META_CHECKSUM_AT)) !== page.readBigUInt64LE(META_CHECKSUM_AT)) return;
  const pageBytes = page.readUInt32LE(24);
  if (pageBytes < 512 || pageBytes > MAX_PAGE_BYTES) return undefined;
  return { pageBytes, rootPage: u64(page, 32), usedBytes: u64(page, 56) * pageBytes, transaction: u64(page, 64) };
}

export function fnv1a(bytes: Uint8Array): bigint {
  return bytes.reduce((hash, byte) => BigInt.asUintN(64, (hash ^ BigInt(byte)) * 0x100000001b3n), 0xcbf29ce484222325n);
}

export function u64(bytes: Buffer, offset: number): number {
  return Number(bytes.readBigUInt64LE(offset));
}

export function malformed(): Damage {
  return new Damage("database", "the database inside it is malformed");
}

/** Views of the page that holds it. */
export interface BoltEntry {
  key: Buffer;
  value: Buffer;
  /** Where the value lies in the file. */
  valueOffset: number;
}

export class BoltReader {
  /** Each top-level bucket's header, and after it, in a small one, its only page. */
  readonly buckets = new Map<string, BoltEntry>();

  private constructor(readonly source: Source, readonly meta: Meta) {}

  static async open(source: Source): Promise<BoltReader> {
    const meta = parseMeta(await readRange(source, 0, Math.min(HEAD_BYTES, source.size)));
    if (!meta) throw malformed();
    const reader = new BoltReader(source, meta);
    for await (const leaf of reader.#walk(meta.rootPage, "forwards")) {
      for (const entry of leaf) reader.buckets.set(entry.key.toString(), entry);
      if (reader.buckets.size > MAX_BUCKETS) throw malformed();
    }
    return reader;
  }

  /** A bucket's entries, a page at a time. With `reused`, they are valid only until the next page is asked for. */
  async *leaves(bucket: string, direction: Direction = "forwards", reused?: Buffer): AsyncGenerator<BoltEntry[]> {
    const { value, valueOffset = 0 } = this.buckets.get(bucket) ?? {};
    if (!value) return;
    if (value.length < BUCKET_HEADER_BYTES) throw malformed();
    if (u64(value, 0) !== 0) return yield* this.#walk(u64(value, 0), direction, reused);
    yield entriesOf(value.subarray(BUCKET_HEADER_BYTES), valueOffset + BUCKET_HEADER_BYTES, direction);
  }

  /** The last entry that matches. The pages share one buffer, since allocating them is a third of a search's time. */
  async findLast(bucket: string, matches: (entry: BoltEntry) => boolean): Promise<BoltEntry | undefined> {
    for await (const leaf of this.leaves(bucket, "backwards", Buffer.alloc(MAX_PAGE_BYTES))) {
      const entry = leaf.find(matches);
      if (entry) return entry;
    }
  }

  /** For the small buckets. */
  async entries(bucket: string): Promise<BoltEntry[]> {
    const all: BoltEntry[] = [];
    for await (const leaf of this.leaves(bucket)) if (all.push(...leaf) > MAX_SMALL_BUCKET) throw malformed();
    return all;
  }

  async *#walk(root: number, direction: Direction, reused?: Buffer): AsyncGenerator<BoltEntry[]> {
    const { source, meta: { pageBytes } } = this;
    // A damaged file may point in circles, and then it reads more than there is.
    let unreadBytes = source.size;
    const read = (offset: number, length: number): Promise<Buffer> => {
      if (length > MAX_NODE_BYTES || offset + length > source.size) throw malformed();
      if (!reused || length > reused.length) return readRange(source, offset, length);
      const page = reused.subarray(0, length);
      return source.readInto(page, offset).then(() => page);
    };
    for (const pending = [root]; pending.length > 0;) {
      const offset = pending.pop()! * pageBytes;
      let page = await read(offset, pageBytes);
      const overflow = page.readUInt32LE(12);
      if (overflow > 0) page = await read(offset, (1 + overflow) * pageBytes);
      if ((unreadBytes -= page.length) < 0 || pending.length > MAX_PENDING_PAGES) throw malformed();
      if (page.readUInt16LE(8) !== BRANCH) {
        yield entriesOf(page, offset, direction);
        continue;
      }
      const children = elementsOf(page).map((at) => u64(page, at + 8));
      for (const child of direction === "forwards" ? children.reverse() : children) pending.push(child);
    }
  }
}

type Direction = "forwards" | "backwards";

function elementsOf(page: Buffer): number[] {
  const count = page.length < PAGE_HEADER_BYTES ? Infinity : page.readUInt16LE(10);
  if (PAGE_HEADER_BYTES + count * ELEMENT_BYTES > page.length) throw malformed();
  const offsets: number[] = [];
  for (let index = 0; index < count; index++) offsets.push(PAGE_HEADER_BYTES + index * ELEMENT_BYTES);
  return offsets;
}

function entriesOf(page: Buffer, offset: number, direction: Direction): BoltEntry[] {
  const elements = elementsOf(page);
  if (page.readUInt16LE(8) !== LEAF) throw malformed();
  const entries = elements.map((at) => {
    const keyAt = at + page.readUInt32LE(at + 4);
    const valueAt = keyAt + page.readUInt32LE(at + 8);
    const end = valueAt + page.readUInt32LE(at + 12);
    if (end > page.length) throw malformed();
    return { key: page.subarray(keyAt, valueAt), value: page.subarray(valueAt, end), valueOffset: offset + valueAt };
  });
  return direction === "forwards" ? entries : entries.reverse();
}
