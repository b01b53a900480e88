// Just enough of bbolt's file format to look into a snapshot. The layout is that of bbolt's page.go and db.go.
import type { Buffer } from "node:buffer";
import { Damage, readRange, type Source } from "./source.ts";

const MAGIC = 0xed0cdaed;
const PAGE_HEADER_BYTES = 16;
const ELEMENT_BYTES = 16;
const BUCKET_HEADER_BYTES = 16;
const META_CHECKSUM_AT = 72;
const MAX_PAGE_BYTES = 65536;
const BRANCH = 1;
const LEAF = 2;
// A damaged file may point in circles, or claim a huge value.
const MAX_READS = 10_000;
const MAX_DEPTH = 32;
const MAX_FIELD_BYTES = 64_000;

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

function fnv1a(bytes: Uint8Array): bigint {
  return bytes.reduce((hash, byte) => BigInt.asUintN(64, (hash ^ BigInt(byte)) * 0x100000001b3n), 0xcbf29ce484222325n);
}

export function u64(bytes: Buffer, offset: number): number {
  return Number(bytes.readBigUInt64LE(offset));
}

export function malformed(): Damage {
  return new Damage("database", "the database inside it is malformed");
}

export interface Entry {
  key: Buffer;
  valueOffset: number;
  valueBytes: number;
}

export class BoltReader {
  #reads = 0;

  constructor(readonly source: Source, readonly meta: Meta) {}

  /** The offset in the file of each top-level bucket's root page, by name. */
  async buckets(): Promise<Map<string, number>> {
    const buckets = new Map<string, number>();
    for await (const { key, valueOffset } of this.entries(this.meta.rootPage * this.meta.pageBytes)) {
      const page = u64(await this.#read(valueOffset, BUCKET_HEADER_BYTES), 0);
      // A small bucket has its one page inside its value.
      buckets.set(key.toString(), page === 0 ? valueOffset + BUCKET_HEADER_BYTES : page * this.meta.pageBytes);
    }
    return buckets;
  }

  /** The entries under a page, greatest key first. */
  async *entries(offset: number | undefined, depth: number = 0): AsyncGenerator<Entry> {
    if (offset === undefined) return;
    const header = await this.#read(offset, PAGE_HEADER_BYTES);
    const type = header.readUInt16LE(8);
    if (depth > MAX_DEPTH || (type !== BRANCH && type !== LEAF)) throw malformed();
    const first = offset + PAGE_HEADER_BYTES;
    const elements = await this.#read(first, header.readUInt16LE(10) * ELEMENT_BYTES);
    for (let at = elements.length - ELEMENT_BYTES; at >= 0; at -= ELEMENT_BYTES) {
      if (type === BRANCH) {
        yield* this.entries(u64(elements, at + 8) * this.meta.pageBytes, depth + 1);
        continue;
      }
      const keyOffset = first + at + elements.readUInt32LE(at + 4);
      const key = await this.#read(keyOffset, elements.readUInt32LE(at + 8));
      yield { key, valueOffset: keyOffset + key.length, valueBytes: elements.readUInt32LE(at + 12) };
    }
  }

  value(entry: Entry): Promise<Buffer> {
    return this.#read(entry.valueOffset, entry.valueBytes);
  }

  async #read(offset: number, length: number): Promise<Buffer> {
    if (++this.#reads > MAX_READS || length > MAX_FIELD_BYTES || offset + length > this.source.size) throw malformed();
    return await readRange(this.source, offset, length);
  }
}
