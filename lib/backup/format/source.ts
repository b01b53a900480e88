import { Buffer } from "node:buffer";
import { createHash } from "node:crypto";
import { setImmediate as nextTurn } from "node:timers/promises";
import { QuorateError } from "../../core/errors.ts";
import { garbageCounter } from "../../sys/garbage.ts";

const READS_PER_TURN = 512;
const WINDOW_BYTES = 64 * 1024;

export type Problem =
  | "not-a-snapshot"
  | "cut"
  | "checksum"
  | "no-checksum"
  | "zip"
  | "database"
  | "record"
  | "missing"
  | "authority";

/** A file that was read, and is not a good snapshot. A file that cannot be read is another matter. */
export class Damage extends QuorateError {
  constructor(readonly problem: Problem, message: string) {
    super("usage", message, { details: { problem } });
  }
}

/** Bytes that can be read in any order: a file or an S3 object. */
export interface Source {
  size: number;
  modifiedMs: number;
  /** How much is worth asking for at once. */
  chunkBytes: number;
  /** Fills `target`. The caller stays within `size`. */
  readInto(target: Buffer, offset: number): Promise<void>;
}

export async function fileSource(file: Deno.FsFile): Promise<Source> {
  const { size, mtime } = await file.stat();
  return {
    size,
    modifiedMs: mtime?.getTime() ?? 0,
    chunkBytes: 1024 * 1024,
    async readInto(target, offset) {
      file.seekSync(offset, Deno.SeekMode.Start);
      for (let filled = 0; filled < target.length;) {
        const count = await file.read(target.subarray(filled));
        if (count === null) throw new Damage("cut", "it shrank while it was read");
        filled += count;
      }
    },
  };
}

/** For offsets that the file itself supplies. */
export async function readRange(source: Source, offset: number, length: number): Promise<Buffer> {
  if (!(offset >= 0 && length >= 0 && offset + length <= source.size)) {
    throw new Damage("cut", "it points past its own end, so it is cut short or damaged");
  }
  const bytes = Buffer.alloc(length);
  if (length > 0) await source.readInto(bytes, offset);
  return bytes;
}

/** One buffer is reused: each chunk is valid until the next is asked for. */
export async function* chunksOf(
  source: Source,
  signal: AbortSignal,
  start: number = 0,
  end: number = source.size,
): AsyncGenerator<Buffer> {
  const buffer = Buffer.alloc(Math.min(source.chunkBytes, end - start));
  for (let offset = start; offset < end; offset += buffer.length) {
    signal.throwIfAborted();
    const chunk = buffer.subarray(0, Math.min(buffer.length, end - offset));
    await source.readInto(chunk, offset);
    yield chunk;
  }
}

/** All of it, as `chunksOf` gives it, but read while the caller works. Nothing else may use the source meanwhile. */
export async function* chunksAhead(source: Source, signal: AbortSignal): AsyncGenerator<Buffer> {
  const { size, chunkBytes } = source;
  const buffers = [0, 1].map(() => Buffer.alloc(Math.min(chunkBytes, size)));
  const read = (index: number): Promise<Buffer> | undefined => {
    const offset = index * chunkBytes;
    if (offset >= size) return;
    const chunk = buffers[index % 2].subarray(0, size - offset);
    const reading = source.readInto(chunk, offset).then(() => chunk);
    // It may fail before it is awaited.
    reading.catch(() => {});
    return reading;
  };
  let next = read(0);
  try {
    for (let index = 1; next; index++) {
      const chunk = await next;
      signal.throwIfAborted();
      next = read(index);
      // The runtime starts a read only in its next turn.
      await nextTurn();
      yield chunk;
    }
  } finally {
    await next?.catch(() => {});
  }
}

/**
 * For walks over many small pages, which the runtime's threads would slow tenfold. It lets timers and signals in every
 * few milliseconds.
 */
export async function pagedSource(file: Deno.FsFile, signal: AbortSignal): Promise<Source> {
  const countGarbage = garbageCounter();
  const source = await fileSource(file);
  const fill = (target: Buffer, offset: number): void => {
    file.seekSync(offset, Deno.SeekMode.Start);
    for (let filled = 0; filled < target.length;) {
      const count = file.readSync(target.subarray(filled));
      if (count === null) throw new Damage("cut", "it shrank while it was read");
      filled += count;
    }
  };
  const window = Buffer.alloc(WINDOW_BYTES);
  let [reads, windowAt, previousAt] = [0, -1, -1];
  return {
    ...source,
    async readInto(target, offset) {
      if (++reads % READS_PER_TURN === 0) await nextTurn();
      signal.throwIfAborted();
      countGarbage(target.length);
      const start = offset - offset % WINDOW_BYTES;
      const near = start === previousAt || start === windowAt;
      previousAt = start;
      // Pages that were written together lie together, so a second read in one window fetches all of it.
      if (!near || offset + target.length > start + WINDOW_BYTES || start + WINDOW_BYTES > source.size) {
        return fill(target, offset);
      }
      if (start !== windowAt) fill(window, start);
      windowAt = start;
      window.copy(target, 0, offset - start);
    },
  };
}

export async function sha256OfSource(source: Source, signal: AbortSignal): Promise<Buffer> {
  const hash = createHash("sha256");
  for await (const chunk of chunksOf(source, signal)) hash.update(chunk);
  return hash.digest();
}
