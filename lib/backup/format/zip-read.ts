import type { Buffer } from "node:buffer";
import { crc32, createInflateRaw } from "node:zlib";
import { u64 } from "./bolt.ts";
import { Damage } from "./damage.ts";
import { chunksOf, readRange, type Source } from "./source.ts";
import * as zip from "./zip-format.ts";

const END_BYTES = 22;
const LOCATOR_BYTES = 20;
const MAX_COMMENT_BYTES = 0xffff;
const MAX_DIRECTORY_BYTES = 1_000_000;

interface Entry {
  name: string;
  encrypted: boolean;
  method: number;
  crc: number;
  size: number;
  packedSize: number;
  headerOffset: number;
}

const damaged = (why: string): Damage => new Damage("zip", `the zip file is damaged: ${why}`);

/** By content, since files get renamed. */
export async function isZip(source: Source): Promise<boolean> {
  return source.size >= 4 && (await readRange(source, 0, 4)).readUInt32LE(0) === zip.LOCAL_HEADER;
}

/** The one file in a zip. Its chunks are checked against the zip's own size and CRC. */
export async function openZip(
  source: Source,
  signal: AbortSignal,
): Promise<{ size: number; chunks: AsyncIterable<Uint8Array> }> {
  const entries = await readDirectory(source).catch((error) => {
    throw error instanceof RangeError ? damaged("its directory is malformed") : error;
  });
  // Folders, and what macOS adds, are not files that anyone put there.
  const files = entries.filter(({ name }) => !name.endsWith("/") && !name.startsWith("__MACOSX/"));
  if (files.length !== 1) throw new Damage("zip", `the zip file holds ${files.length} files, not one snapshot`);
  const [entry] = files;
  if (entry.encrypted) throw new Damage("zip", "the zip file has a password, so unzip must unpack it first");
  if (entry.method !== zip.STORED && entry.method !== zip.DEFLATED) {
    throw new Damage("zip", `the zip file uses method ${entry.method}, not Deflate, so unzip must unpack it first`);
  }
  const header = await readRange(source, entry.headerOffset, 30);
  const start = entry.headerOffset + header.length + header.readUInt16LE(26) + header.readUInt16LE(28);
  if (header.readUInt32LE(0) !== zip.LOCAL_HEADER || start + entry.packedSize > source.size) {
    throw damaged("its entry is not where its directory says");
  }
  return { size: entry.size, chunks: unpack(entry, chunksOf(source, signal, start, start + entry.packedSize)) };
}

async function* unpack(entry: Entry, packed: AsyncIterable<Buffer>): AsyncGenerator<Uint8Array> {
  const chunks = entry.method === zip.STORED ? packed : zip.through(createInflateRaw({ chunkSize: 64 * 1024 }), packed);
  let crc = 0;
  let size = 0;
  try {
    for await (const chunk of chunks) {
      size += chunk.length;
      if (size > entry.size) break;
      crc = crc32(chunk, crc);
      yield chunk;
    }
  } catch (error) {
    throw String((error as { code?: unknown }).code).startsWith("Z_") ? damaged("it does not inflate") : error;
  }
  if (size !== entry.size || crc !== entry.crc) throw damaged("its content does not match its size and CRC");
}

async function readDirectory(source: Source): Promise<Entry[]> {
  const tailBytes = Math.min(source.size, LOCATOR_BYTES + END_BYTES + MAX_COMMENT_BYTES);
  const tail = await readRange(source, source.size - tailBytes, tailBytes);
  const at = tail.length < END_BYTES ? -1 : tail.lastIndexOf(zip.pack([4, zip.DIRECTORY_END]), tail.length - END_BYTES);
  if (at < 0) throw new Damage("cut", "it is a zip file that is cut short");
  let [length, offset] = [tail.readUInt32LE(at + 12), tail.readUInt32LE(at + 16)];
  if (at >= LOCATOR_BYTES && tail.readUInt32LE(at - LOCATOR_BYTES) === zip.DIRECTORY_LOCATOR_64) {
    const end = await readRange(source, u64(tail, at - LOCATOR_BYTES + 8), 56);
    if (end.readUInt32LE(0) !== zip.DIRECTORY_END_64) throw damaged("its zip64 directory is missing");
    [length, offset] = [u64(end, 40), u64(end, 48)];
  }
  if (length > MAX_DIRECTORY_BYTES) throw damaged("its directory is far too long for one file");
  const entries: Entry[] = [];
  for (let rest = await readRange(source, offset, length); rest.length > 0;) {
    if (rest.readUInt32LE(0) !== zip.DIRECTORY_ENTRY) throw damaged("its directory is malformed");
    const nameEnd = 46 + rest.readUInt16LE(28);
    const extraEnd = nameEnd + rest.readUInt16LE(30);
    const wide = zip64Values(rest.subarray(nameEnd, extraEnd));
    const [size, packedSize, headerOffset] = [24, 20, 42].map((field) => rest.readUInt32LE(field))
      .map((value) => value === zip.SEE_64 ? wide.shift() ?? value : value);
    entries.push({
      name: rest.toString("utf8", 46, nameEnd),
      encrypted: (rest.readUInt16LE(8) & 1) === 1,
      method: rest.readUInt16LE(10),
      crc: rest.readUInt32LE(16),
      size,
      packedSize,
      headerOffset,
    });
    rest = rest.subarray(extraEnd + rest.readUInt16LE(32));
  }
  return entries;
}

function zip64Values(extra: Buffer): number[] {
  for (let at = 0; at + 4 <= extra.length; at += 4 + extra.readUInt16LE(at + 2)) {
    if (extra.readUInt16LE(at) !== zip.EXTRA_64) continue;
    return Array.from({ length: extra.readUInt16LE(at + 2) >> 3 }, (_, index) => u64(extra, at + 4 + 8 * index));
  }
  return [];
}
