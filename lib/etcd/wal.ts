// What a member's write-ahead log says of it, while it runs or not. The layout is that of etcd's wal package.
import { Buffer } from "node:buffer";
import { join } from "node:path";
import protobuf from "protobufjs/light.js";
import { orUndefined, QuorateError, systemReason } from "../core/errors.ts";
import { quote } from "../core/text.ts";

export const WAL_RECORD = { METADATA: 1n, ENTRY: 2n, STATE: 3n, CRC: 4n, SNAPSHOT: 5n };
const { METADATA, ENTRY, STATE, SNAPSHOT } = WAL_RECORD;
const WINDOW_BYTES = 1024 * 1024;
// Every number that we read is within this much of its record's start.
const HEAD_BYTES = 128;

export interface WalOwner {
  clusterId: string;
  memberId: string;
}

export interface WalPosition extends WalOwner {
  /** Of the last entry, which is how raft ranks logs. */
  term: number;
  index: number;
  /** The last entry that the member knew to be committed. */
  commit: number;
}

/** Nothing, if the folder holds no log. */
export async function readWalOwner(walDir: string): Promise<WalOwner | undefined> {
  for await (const { type, numbers } of recordsIn(walDir, 1)) if (type === METADATA) return ownerIn(numbers);
}

/** Where a file's records stop counting. */
interface Tear {
  path: string;
  end: number;
}

/** Checksums are not verified, so a torn last record may count. To compare logs, use `readSoundPosition`. */
export async function readWalPosition(walDir: string, tear?: Tear): Promise<WalPosition | undefined> {
  let owner: WalOwner | undefined;
  let [term, index, commit] = [0, 0, 0];
  // The newest file may have no entry yet.
  for await (const { type, numbers } of recordsIn(walDir, 2, tear)) {
    const number = (field: number): number => Number(numbers[field] ?? 0);
    if (type === METADATA) owner = ownerIn(numbers);
    else if (isDamaged(type === STATE ? [numbers[3]] : numbers)) continue;
    else if (type === ENTRY) [term, index] = [number(2), number(3)];
    else if (type === STATE) commit = number(3);
    else if (type === SNAPSHOT && number(1) > index) [term, index] = [number(2), number(1)];
  }
  return owner && { ...owner, term, index, commit };
}

/** Positive if the first log is the more complete one. */
export function compareLogs(a: Pick<WalPosition, "term" | "index">, b: typeof a): number {
  return a.term - b.term || a.index - b.index;
}

/** No log gets this far, and a record that says so would outrank every sound one. */
function isDamaged(positions: bigint[]): boolean {
  return positions.some((position) => position > Number.MAX_SAFE_INTEGER);
}

function ownerIn(numbers: bigint[]): WalOwner {
  return { memberId: (numbers[1] ?? 0n).toString(16), clusterId: (numbers[2] ?? 0n).toString(16) };
}

/** Oldest first. */
export async function walFiles(walDir: string): Promise<string[]> {
  const names = await Array.fromAsync(Deno.readDir(walDir), ({ name }) => name);
  return names.filter((name) => name.endsWith(".wal")).sort().map((name) => join(walDir, name));
}

/** etcd locks its newest file. Unlike the process, that lock can be seen from a container, and by any user. */
export async function isLogInUse(walDir: string): Promise<boolean> {
  const { ino } = await Deno.stat((await walFiles(walDir)).at(-1)!);
  // On btrfs, the device in this list is not the one that the file gives.
  return new RegExp(`^\\d+: OFDLCK +ADVISORY +WRITE +\\S+ \\S+:${ino} `, "m").test(
    await Deno.readTextFile("/proc/locks"),
  );
}

/** The 8 bytes before a record give its length, and that of the padding behind it. */
export function walFrameAt(bytes: Buffer, at: number): { length: number; padding: number } {
  return { length: bytes.readUIntLE(at, 6), padding: bytes[at + 7] & 0x80 ? bytes[at + 7] & 7 : 0 };
}

async function* recordsIn(
  walDir: string,
  lastFiles: number,
  tear?: Tear,
): AsyncGenerator<{ type: bigint; numbers: bigint[] }> {
  try {
    for (const path of (await walFiles(walDir)).slice(-lastFiles)) {
      using file = await Deno.open(path);
      for await (const head of headsIn(file, path === tear?.path ? tear.end : (await file.stat()).size)) {
        const record = orUndefined(() => leadingFields(head));
        const inner = record?.rest && orUndefined(() => leadingFields(record.rest!));
        if (inner) yield { type: record!.numbers[1], numbers: inner.numbers };
      }
    }
  } catch (cause) {
    if (cause instanceof Deno.errors.NotFound) return;
    throw new QuorateError("usage", `cannot read etcd's log in ${quote(walDir)}: ${systemReason(cause)}`, { cause });
  }
}

/** Zeros fill the rest of the file. */
async function* headsIn(file: Deno.FsFile, size: number): AsyncGenerator<Buffer> {
  const window = Buffer.alloc(WINDOW_BYTES);
  for (let offset = 0, start = 0, filled = 0; offset + 8 <= size;) {
    if (Math.min(size, offset + 8 + HEAD_BYTES) > start + filled) {
      await file.seek(start = offset, Deno.SeekMode.Start);
      filled = await file.read(window) ?? 0;
    }
    const at = offset - start;
    const { length, padding } = walFrameAt(window, at);
    if (filled < at + 8 || length === 0 || offset + 8 + length > size) return;
    yield window.subarray(at + 8, at + 8 + Math.min(length, HEAD_BYTES));
    offset += 8 + length + padding;
  }
}

/** A message's numbers by field, up to its first field of bytes, which may be cut short. */
export function leadingFields(message: Buffer): { numbers: bigint[]; rest?: Buffer } {
  const reader = protobuf.Reader.create(message);
  const numbers: bigint[] = [];
  while (reader.pos < reader.len) {
    const tag = reader.uint32();
    if ((tag & 7) !== 0) {
      const length = reader.uint32();
      return { numbers, rest: message.subarray(reader.pos, reader.pos + length) };
    }
    const { low, high } = reader.uint64();
    numbers[tag >> 3 & 15] = BigInt(high >>> 0) << 32n | BigInt(low >>> 0);
  }
  return { numbers };
}
