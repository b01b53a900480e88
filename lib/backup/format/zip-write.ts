import { Buffer } from "node:buffer";
import { crc32, createDeflateRaw } from "node:zlib";
import type { Scratch } from "../store/scratch.ts";
import * as zip from "./zip-format.ts";

// Deflate can make its input a little longer, and the header's size is fixed before that is known.
const ZIP64_FROM_BYTES = 0xf0000000;
// Higher levels take several times as long for a few per cent.
const LEVEL = 3;
const UNIX = 3 << 8;
const OWNER_ONLY_FILE = 0o100600 * 0x10000;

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
  const extra = (): Buffer =>
    zip64 ? zip.pack([2, zip.EXTRA_64], [2, 16], [8, entry.size], [8, packedSize]) : zip.pack();
  const description = (): zip.ZipField[] => [
    [2, version],
    [2, 0],
    [2, zip.DEFLATED],
    [4, dosTime(entry.modified)],
    [4, crc],
    [4, zip64 ? zip.SEE_64 : packedSize],
    [4, zip64 ? zip.SEE_64 : entry.size],
    [2, name.length],
    [2, extra().length],
  ];
  const localHeader = (): Buffer => Buffer.concat([zip.pack([4, zip.LOCAL_HEADER], ...description()), name, extra()]);
  async function* summed(): AsyncGenerator<Uint8Array> {
    for await (const chunk of entry.chunks) {
      crc = crc32(chunk, crc);
      yield chunk;
    }
  }

  await target.append(localHeader());
  for await (const packed of zip.through(createDeflateRaw({ level: LEVEL, chunkSize: 64 * 1024 }), summed())) {
    packedSize += packed.length;
    await target.append(packed);
  }
  const directory = Buffer.concat([
    zip.pack([4, zip.DIRECTORY_ENTRY], [2, UNIX | version], ...description()),
    zip.pack([2, 0], [2, 0], [2, 0], [4, OWNER_ONLY_FILE], [4, 0]),
    name,
    extra(),
  ]);
  await target.append(Buffer.concat([directory, directoryEnd(target.size, directory.length, zip64)]));
  await target.overwrite(0, localHeader());
}

function directoryEnd(offset: number, length: number, zip64: boolean): Buffer {
  const start = zip64 ? zip.SEE_64 : offset;
  const end = zip.pack([4, zip.DIRECTORY_END], [4, 0], [2, 1], [2, 1], [4, length], [4, start], [2, 0]);
  if (!zip64) return end;
  return Buffer.concat([
    zip.pack([4, zip.DIRECTORY_END_64], [8, 44], [2, 45], [2, 45], [8, 0], [8, 1], [8, 1], [8, length], [8, offset]),
    zip.pack([4, zip.DIRECTORY_LOCATOR_64], [4, 0], [8, offset + length], [4, 1]),
    end,
  ]);
}

function dosTime(time: Date): number {
  const date = Math.max(0, time.getFullYear() - 1980) << 9 | (time.getMonth() + 1) << 5 | time.getDate();
  return date * 0x10000 + (time.getHours() << 11 | time.getMinutes() << 5 | time.getSeconds() >> 1);
}
