// Reads and writes the one kind of PKWARE zip file that k3s makes.
import { Buffer } from "node:buffer";
import type { Transform } from "node:stream";
import { crc32, createDeflateRaw, createInflateRaw } from "node:zlib";
import type { Scratch } from "../store/scratch.ts";
import { u64 } from "./bolt.ts";
import { chunksOf, Damage, readRange, type Source } from "./source.ts";

const LOCAL_HEADER = 0x04034b50;
const DIRECTORY_ENTRY = 0x02014b50;
const DIRECTORY_END = 0x06054b50;
const DIRECTORY_END_64 = 0x06064b50;
const DIRECTORY_LOCATOR_64 = 0x07064b50;
const EXTRA_64 = 1;
/** In a 32-bit field: the value is in the zip64 field. */
const SEE_64 = 0xffffffff;
const STORED = 0;
const DEFLATED = 8;

const END_BYTES = 22;
const LOCATOR_BYTES = 20;
const MAX_COMMENT_BYTES = 0xffff;
const MAX_DIRECTORY_BYTES = 1_000_000;
// Deflate can make its input a little longer, and the header's size is fixed before that is known.
const ZIP64_FROM_BYTES = 0xf0000000;
// Higher levels take several times as long for a few per cent.
const LEVEL = 3;
const UNIX = 3 << 8;
const OWNER_ONLY_FILE = 0o100600 * 0x10000;

type ZipField = [bytes: 2 | 4 | 8, value: number];

function pack(...fields: ZipField[]): Buffer {
  return Buffer.concat(fields.map(([bytes, value]) => {
    const field = Buffer.alloc(8);
    field.writeBigUInt64LE(BigInt(value));
    return field.subarray(0, bytes);
  }));
}

/** With back-pressure: each chunk is used up before the next is asked for. `damage` is thrown if zlib refuses them. */
export async function* throughZlib(
  zlib: Transform,
  chunks: AsyncIterable<Uint8Array>,
  damage?: Damage,
): AsyncGenerator<Buffer> {
  const closed = new Promise<void>((resolve) => zlib.once("close", resolve));
  const feeding = (async () => {
    for await (const chunk of chunks) {
      await Promise.race([closed, new Promise((resolve) => zlib.write(chunk, resolve))]);
      if (zlib.destroyed) return;
    }
    zlib.end();
  })().catch((error) => void zlib.destroy(error));
  try {
    yield* zlib;
  } catch (error) {
    throw damage && String((error as { code?: unknown }).code).startsWith("Z_") ? damage : error;
  } finally {
    zlib.destroy();
    await feeding;
  }
}

interface DirectoryEntry {
  name: string;
  encrypted: boolean;
  method: number;
  crc: number;
  size: number;
  packedSize: number;
  headerOffset: number;
}

const damaged = (why: string): Damage => new Damage("zip", `the zip file is damaged: ${why}`);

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
  if (entry.method !== STORED && entry.method !== DEFLATED) {
    throw new Damage("zip", `the zip file uses method ${entry.method}, not Deflate, so unzip must unpack it first`);
  }
  const header = await readRange(source, entry.headerOffset, 30);
  const start = entry.headerOffset + header.length + header.readUInt16LE(26) + header.readUInt16LE(28);
  if (header.readUInt32LE(0) !== LOCAL_HEADER || start + entry.packedSize > source.size) {
    throw damaged("its entry is not where its directory says");
  }
  return { size: entry.size, chunks: unpack(entry, chunksOf(source, signal, start, start + entry.packedSize)) };
}

async function* unpack(entry: DirectoryEntry, packed: AsyncIterable<Buffer>): AsyncGenerator<Uint8Array> {
  const chunks = entry.method === STORED
    ? packed
    : throughZlib(createInflateRaw({ chunkSize: 64 * 1024 }), packed, damaged("it does not inflate"));
  let crc = 0;
  let size = 0;
  for await (const chunk of chunks) {
    size += chunk.length;
    if (size > entry.size) break;
    crc = crc32(chunk, crc);
    yield chunk;
  }
  if (size !== entry.size || crc !== entry.crc) throw damaged("its content does not match its size and CRC");
}

async function readDirectory(source: Source): Promise<DirectoryEntry[]> {
  const tailBytes = Math.min(source.size, LOCATOR_BYTES + END_BYTES + MAX_COMMENT_BYTES);
  const tail = await readRange(source, source.size - tailBytes, tailBytes);
  const at = tail.length < END_BYTES ? -1 : tail.lastIndexOf(pack([4, DIRECTORY_END]), tail.length - END_BYTES);
  if (at < 0) throw new Damage("cut", "it is a zip file that is cut short");
  let [length, offset] = [tail.readUInt32LE(at + 12), tail.readUInt32LE(at + 16)];
  if (at >= LOCATOR_BYTES && tail.readUInt32LE(at - LOCATOR_BYTES) === DIRECTORY_LOCATOR_64) {
    const end = await readRange(source, u64(tail, at - LOCATOR_BYTES + 8), 56);
    if (end.readUInt32LE(0) !== DIRECTORY_END_64) throw damaged("its zip64 directory is missing");
    [length, offset] = [u64(end, 40), u64(end, 48)];
  }
  if (length > MAX_DIRECTORY_BYTES) throw damaged("its directory is far too long for one file");
  const entries: DirectoryEntry[] = [];
  for (let rest = await readRange(source, offset, length); rest.length > 0;) {
    if (rest.readUInt32LE(0) !== DIRECTORY_ENTRY) throw damaged("its directory is malformed");
    const nameEnd = 46 + rest.readUInt16LE(28);
    const extraEnd = nameEnd + rest.readUInt16LE(30);
    const wide = zip64Values(rest.subarray(nameEnd, extraEnd));
    const [size, packedSize, headerOffset] = [24, 20, 42].map((field) => rest.readUInt32LE(field))
      .map((value) => value === SEE_64 ? wide.shift() ?? value : value);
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
    if (extra.readUInt16LE(at) !== EXTRA_64) continue;
    return Array.from({ length: extra.readUInt16LE(at + 2) >> 3 }, (_, index) => u64(extra, at + 4 + 8 * index));
  }
  return [];
}

export interface ZipEntry {
  name: string;
  size: number;
  modified: Date;
  chunks: AsyncIterable<Uint8Array>;
}

/** Writes a zip file with one Deflate entry, as k3s does. */
export async function writeZip(
  target: Scratch,
  entry: ZipEntry,
  zip64 = entry.size >= ZIP64_FROM_BYTES,
): Promise<void> {
  const name = Buffer.from(entry.name);
  const version = zip64 ? 45 : 20;
  let crc = 0;
  let packedSize = 0;
  const extra = (): Buffer => zip64 ? pack([2, EXTRA_64], [2, 16], [8, entry.size], [8, packedSize]) : pack();
  const description = (): ZipField[] => [
    [2, version],
    [2, 0],
    [2, DEFLATED],
    [4, dosTime(entry.modified)],
    [4, crc],
    [4, zip64 ? SEE_64 : packedSize],
    [4, zip64 ? SEE_64 : entry.size],
    [2, name.length],
    [2, extra().length],
  ];
  const localHeader = (): Buffer => Buffer.concat([pack([4, LOCAL_HEADER], ...description()), name, extra()]);
  async function* summed(): AsyncGenerator<Uint8Array> {
    for await (const chunk of entry.chunks) {
      crc = crc32(chunk, crc);
      yield chunk;
    }
  }

  await target.append(localHeader());
  for await (const packed of throughZlib(createDeflateRaw({ level: LEVEL, chunkSize: 64 * 1024 }), summed())) {
    packedSize += packed.length;
    await target.append(packed);
  }
  const directory = Buffer.concat([
    pack([4, DIRECTORY_ENTRY], [2, UNIX | version], ...description()),
    pack([2, 0], [2, 0], [2, 0], [4, OWNER_ONLY_FILE], [4, 0]),
    name,
    extra(),
  ]);
  await target.append(Buffer.concat([directory, directoryEnd(target.size, directory.length, zip64)]));
  await target.overwrite(0, localHeader());
}

function directoryEnd(offset: number, length: number, zip64: boolean): Buffer {
  const start = zip64 ? SEE_64 : offset;
  const end = pack([4, DIRECTORY_END], [4, 0], [2, 1], [2, 1], [4, length], [4, start], [2, 0]);
  if (!zip64) return end;
  return Buffer.concat([
    pack([4, DIRECTORY_END_64], [8, 44], [2, 45], [2, 45], [8, 0], [8, 1], [8, 1], [8, length], [8, offset]),
    pack([4, DIRECTORY_LOCATOR_64], [4, 0], [8, offset + length], [4, 1]),
    end,
  ]);
}

function dosTime(time: Date): number {
  const date = Math.max(0, time.getFullYear() - 1980) << 9 | (time.getMonth() + 1) << 5 | time.getDate();
  return date * 0x10000 + (time.getHours() << 11 | time.getMinutes() << 5 | time.getSeconds() >> 1);
}
