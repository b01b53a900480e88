// The wrappings that snapshots come in. They are told by content, since files get renamed.
import { Buffer } from "node:buffer";
import { createGunzip } from "node:zlib";
import type { Identities } from "./age.ts";
import { isArmored, unarmored } from "./armor.ts";
import { chunksOf, Damage, readRange, type Source } from "./source.ts";
import { openZip, throughZlib } from "./zip.ts";

/** Each one's mark in hex, and its offset. */
const MARKS = {
  zip: ["504b0304", 0],
  gzip: ["1f8b", 0],
  age: ["6167652d656e6372797074696f6e2e6f72672f", 0],
  zstd: ["28b52ffd", 0],
  xz: ["fd377a585a", 0],
  bzip2: ["425a68", 0],
  lz4: ["04224d18", 0],
  "7z": ["377abcaf271c", 0],
  tar: ["7573746172", 257],
} as const;
export const TELLING_BYTES = 512;

export type Packing = keyof typeof MARKS;

export interface Unpacked {
  packing: Packing;
  /** Only a zip file says it in advance. */
  size?: number;
  chunks: AsyncIterable<Uint8Array>;
}

export function packingOf(head: Buffer): Packing | undefined {
  if (isArmored(head)) return "age";
  return (Object.keys(MARKS) as Packing[]).find((name) => {
    const [mark, at] = MARKS[name];
    return head.toString("hex", at, at + mark.length / 2) === mark;
  });
}

export function readHead(source: Source): Promise<Buffer> {
  return readRange(source, 0, Math.min(source.size, TELLING_BYTES));
}

/** Nothing, unless it is a zip or a gzip file, or an age file and we have keys. */
export async function openPacked(
  source: Source,
  signal: AbortSignal,
  keys?: Identities,
): Promise<Unpacked | undefined> {
  const head = await readHead(source);
  const packing = packingOf(head);
  if (packing === "zip") return { packing, ...await openZip(source, signal) };
  if (packing === "age" && keys) {
    const stored = chunksOf(source, signal);
    return { packing, chunks: gunzippedIfNeeded(keys.decrypted(isArmored(head) ? unarmored(stored) : stored)) };
  }
  return packing === "gzip" ? { packing, chunks: gunzipped(chunksOf(source, signal)) } : undefined;
}

function gunzipped(chunks: AsyncIterable<Uint8Array>): AsyncIterable<Uint8Array> {
  const damage = new Damage("zip", "the gzip file is damaged or cut short");
  return throughZlib(createGunzip({ chunkSize: 64 * 1024 }), chunks, damage);
}

async function* gunzippedIfNeeded(chunks: AsyncGenerator<Uint8Array>): AsyncGenerator<Uint8Array> {
  const first = await chunks.next();
  if (first.done) return;
  async function* all(): AsyncGenerator<Uint8Array> {
    yield first.value;
    yield* chunks;
  }
  yield* packingOf(Buffer.from(first.value)) === "gzip" ? gunzipped(all()) : all();
}
