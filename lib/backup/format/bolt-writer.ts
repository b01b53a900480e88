// Writes a bbolt file from the bottom up, in one pass over entries that are in order.
import { Buffer } from "node:buffer";
import type { Scratch } from "../store/scratch.ts";
import { BOLT, type BoltEntry, fnv1a } from "./bolt.ts";

const { MAGIC, PAGE_HEADER_BYTES, ELEMENT_BYTES, BUCKET_HEADER_BYTES, META_CHECKSUM_AT, BRANCH, LEAF } = BOLT;
const PAGE_BYTES = 4096;
const [META, FREELIST] = [4, 16];
const FORMAT_VERSION = 2;
const FREELIST_PAGE = 2;
const IS_BUCKET = 1;

export type Pair = Pick<BoltEntry, "key" | "value">;
export type BoltTarget = Pick<Scratch, "size" | "append" | "overwrite">;
type Batches = AsyncIterable<Pair[]> | Iterable<Pair[]>;

/** A page, by its first key. That is kept as text, which takes less memory than a buffer. */
interface Written {
  key: string;
  page: number;
}

/** `target` is empty. Each bucket's entries come sorted by key, and stay valid while later ones are read. */
export async function writeBolt(target: BoltTarget, buckets: Map<string, Batches>): Promise<void> {
  await target.append(Buffer.alloc(FREELIST_PAGE * PAGE_BYTES));
  await target.append(newPage(FREELIST_PAGE, FREELIST, 0, 0));
  const roots: Pair[] = [];
  for (const [name, entries] of buckets) {
    const value = Buffer.alloc(BUCKET_HEADER_BYTES);
    value.writeUIntLE(await writeTree(target, entries, 0), 0, 6);
    roots.push({ key: Buffer.from(name), value });
  }
  const root = await writeTree(target, [roots.sort((a, b) => a.key.compare(b.key))], IS_BUCKET);
  await target.overwrite(0, Buffer.concat([0, 1].map((id) => metaPage(id, root, target.size / PAGE_BYTES))));
}

function newPage(id: number, kind: number, count: number, contentBytes: number): Buffer {
  const pages = Math.ceil((PAGE_HEADER_BYTES + contentBytes) / PAGE_BYTES);
  const page = Buffer.alloc(pages * PAGE_BYTES);
  page.writeUIntLE(id, 0, 6);
  page.writeUInt16LE(kind, 8);
  page.writeUInt16LE(count, 10);
  page.writeUInt32LE(pages - 1, 12);
  return page;
}

function metaPage(id: number, root: number, pages: number): Buffer {
  const page = newPage(id, META, 0, 0);
  for (const [at, value] of [[16, MAGIC], [20, FORMAT_VERSION], [24, PAGE_BYTES]]) page.writeUInt32LE(value, at);
  for (const [at, value] of [[32, root], [48, FREELIST_PAGE], [56, pages], [64, id]]) page.writeUIntLE(value, at, 6);
  page.writeBigUInt64LE(fnv1a(page.subarray(PAGE_HEADER_BYTES, META_CHECKSUM_AT)), META_CHECKSUM_AT);
  return page;
}

/** Gives its root page. */
async function writeTree(target: BoltTarget, batches: Batches, flags: number): Promise<number> {
  let level: Written[] = [];
  let [entries, bytes]: [Pair[], number] = [[], 0];
  const writeLeaf = async (): Promise<void> => {
    const id = target.size / PAGE_BYTES;
    level.push({ key: entries[0]?.key.toString("latin1") ?? "", page: id });
    await target.append(leafPage(id, entries, bytes, flags));
    [entries, bytes] = [[], 0];
  };
  for await (const batch of batches) {
    for (const entry of batch) {
      const size = ELEMENT_BYTES + entry.key.length + entry.value.length;
      // With two at least, as bbolt has it, values of half a page waste less.
      if (entries.length > 1 && PAGE_HEADER_BYTES + bytes + size > PAGE_BYTES) await writeLeaf();
      entries.push(entry);
      bytes += size;
    }
  }
  await writeLeaf();
  while (level.length > 1) level = await writeBranches(target, level);
  return level[0].page;
}

function leafPage(id: number, entries: Pair[], bytes: number, flags: number): Buffer {
  const page = newPage(id, LEAF, entries.length, bytes);
  let [element, at] = [PAGE_HEADER_BYTES, PAGE_HEADER_BYTES + entries.length * ELEMENT_BYTES];
  for (const { key, value } of entries) {
    page.writeUInt32LE(flags, element);
    page.writeUInt32LE(at - element, element + 4);
    page.writeUInt32LE(key.length, element + 8);
    page.writeUInt32LE(value.length, element + 12);
    page.set(key, at);
    page.set(value, at + key.length);
    at += key.length + value.length;
    element += ELEMENT_BYTES;
  }
  return page;
}

async function writeBranches(target: BoltTarget, children: Written[]): Promise<Written[]> {
  const parents: Written[] = [];
  for (let first = 0, end = 0; first < children.length; first = end) {
    let bytes = 0;
    for (; end < children.length; end++) {
      const size = ELEMENT_BYTES + children[end].key.length;
      // bbolt panics when it rebalances under a branch with one child.
      if (PAGE_HEADER_BYTES + bytes + size > PAGE_BYTES && end - first > 1 && children.length - end > 1) break;
      bytes += size;
    }
    const id = target.size / PAGE_BYTES;
    const page = newPage(id, BRANCH, end - first, bytes);
    let at = PAGE_HEADER_BYTES + (end - first) * ELEMENT_BYTES;
    for (const [index, child] of children.slice(first, end).entries()) {
      const element = PAGE_HEADER_BYTES + index * ELEMENT_BYTES;
      page.writeUInt32LE(at - element, element);
      page.writeUInt32LE(child.key.length, element + 4);
      page.writeUIntLE(child.page, element + 8, 6);
      at += page.write(child.key, at, "latin1");
    }
    parents.push({ key: children[first].key, page: id });
    await target.append(page);
  }
  return parents;
}
