// The wrappings that snapshots come in. They are told by content, since files get renamed.
import type { Buffer } from "node:buffer";
import { createGunzip } from "node:zlib";
import { chunksOf, Damage, readRange, type Source } from "./source.ts";
import { openZip, throughZlib } from "./zip.ts";

/** Each one's mark in hex, and its offset. */
const MARKS = {
  zip: ["504b0304", 0],
  gzip: ["1f8b", 0],
  zstd: ["28b52ffd", 0],
  xz: ["fd377a585a", 0],
  bzip2: ["425a68", 0],
  tar: ["7573746172", 257],
} as const;
const TELLING_BYTES = 512;

export type Packing = keyof typeof MARKS;

export interface Unpacked {
  packing: Packing;
  /** Only a zip file says it in advance. */
  size?: number;
  chunks: AsyncIterable<Uint8Array>;
}

export function packingOf(head: Buffer): Packing | undefined {
  return (Object.keys(MARKS) as Packing[]).find((name) => {
    const [mark, at] = MARKS[name];
    return head.toString("hex", at, at + mark.length / 2) === mark;
  });
}

export function readHead(source: Source): Promise<Buffer> {
  return readRange(source, 0, Math.min(source.size, TELLING_BYTES));
}

/** Nothing, unless it is a zip or a gzip file. */
export async function openPacked(source: Source, signal: AbortSignal): Promise<Unpacked | undefined> {
  const packing = packingOf(await readHead(source));
  if (packing === "zip") return { packing, ...await openZip(source, signal) };
  if (packing !== "gzip") return undefined;
  const damage = new Damage("zip", "the gzip file is damaged or cut short");
  return { packing, chunks: throughZlib(createGunzip({ chunkSize: 64 * 1024 }), chunksOf(source, signal), damage) };
}
