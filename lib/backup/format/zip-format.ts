// The parts of PKWARE's zip format that the reader and the writer share.
import { Buffer } from "node:buffer";
import type { Transform } from "node:stream";

export const LOCAL_HEADER = 0x04034b50;
export const DIRECTORY_ENTRY = 0x02014b50;
export const DIRECTORY_END = 0x06054b50;
export const DIRECTORY_END_64 = 0x06064b50;
export const DIRECTORY_LOCATOR_64 = 0x07064b50;
export const EXTRA_64 = 1;
/** In a 32-bit field: the value is in the zip64 field. */
export const SEE_64 = 0xffffffff;
export const STORED = 0;
export const DEFLATED = 8;

export type ZipField = [bytes: 2 | 4 | 8, value: number];

export function pack(...fields: ZipField[]): Buffer {
  return Buffer.concat(fields.map(([bytes, value]) => {
    const field = Buffer.alloc(8);
    field.writeBigUInt64LE(BigInt(value));
    return field.subarray(0, bytes);
  }));
}

/** Runs chunks through zlib with back-pressure. Each is used up before the next is asked for. */
export async function* through(zlib: Transform, chunks: AsyncIterable<Uint8Array>): AsyncGenerator<Buffer> {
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
  } finally {
    zlib.destroy();
    await feeding;
  }
}
