// What needs the checksums of a write-ahead log: finding damage, and marking every entry as committed.
import { Buffer } from "node:buffer";
import CRC32C from "crc-32/crc32c.js";
import protobuf from "protobufjs/light.js";
import { orUndefined, QuorateError } from "../core/errors.ts";
import { quote } from "../core/text.ts";
import { readWithin, writeAll } from "../sys/files.ts";
import { leadingFields, readWalPosition, WAL_RECORD, walFiles, walFrameAt, type WalPosition } from "./wal.ts";

const FRAME_BYTES = 8;
const SECTOR_BYTES = 512;
const [CONF_CHANGE, REMOVE_NODE] = [1n, 1n];

interface SoundPart {
  end: number;
  /** Something follows it: a last write that a power cut has torn. */
  torn: boolean;
  /** The checksum that it takes over from the file before, and the one that it ends with. */
  openingCrc: number;
  crc: number;
  term: number;
  removals: { index: number; memberId: string }[];
}

/**
 * For a log that is about to be started with `--force-new-cluster`. That drops what the member did not know to be
 * committed, and a member learns it late, so acknowledged writes are among those. A damaged log is left to etcd.
 * Root gives the `uid` of the folder's owner, so that no link of that user's leads it to somebody else's file.
 */
export async function commitWholeLog(walDir: string, uid?: number): Promise<void> {
  const path = (await walFiles(walDir)).at(-1)!;
  using file = await Deno.open(path, { read: true, write: true });
  if (uid !== undefined && (await file.stat()).uid !== uid) {
    throw new QuorateError("refused", `${quote(path)} has another owner`);
  }
  const sound = soundPart((await readWithin(file, Infinity))!);
  if (!sound?.end) return;
  if (sound.torn) await file.truncate(sound.end);
  const position = await readWalPosition(walDir);
  if (!position) return;
  const commit = commitLimit(sound, position);
  if (commit === position.commit) return;
  const term = Math.max(sound.term, position.term);
  const state = protobuf.Writer.create().uint32(1 << 3).uint64(term).uint32(3 << 3).uint64(commit).finish();
  const record = protobuf.Writer.create().uint32(1 << 3).uint64(Number(WAL_RECORD.STATE))
    .uint32(2 << 3).uint32(extend(sound.crc, state)).uint32(3 << 3 | 2).bytes(state).finish();
  const padding = -record.length & 7;
  const frame = Buffer.alloc(FRAME_BYTES + record.length + padding);
  frame.writeUInt32LE(record.length);
  frame[7] = padding && 0x80 | padding;
  frame.set(record, FRAME_BYTES);
  await file.seek(sound.end, Deno.SeekMode.Start);
  await writeAll(file, frame);
  await file.sync();
}

/** The position that etcd will start from, which leaves a torn last write out. */
export async function readSoundPosition(walDir: string): Promise<WalPosition | undefined> {
  return (await checkLog(walDir, 1))?.position;
}

export interface CheckedLog {
  /** etcd drops a torn last write by itself, and only in the newest file. */
  verdict: "sound" | "torn" | "damaged";
  position: WalPosition;
  /** How far `commitWholeLog` would mark it. */
  commitLimit: number;
}

/** Nothing, if the folder holds no log. */
export async function checkLog(walDir: string, lastFiles: number = Infinity): Promise<CheckedLog | undefined> {
  const unchecked = await readWalPosition(walDir);
  if (!unchecked) return undefined;
  const paths = (await walFiles(walDir)).slice(-lastFiles);
  let [part, damaged]: [SoundPart | undefined, boolean] = [undefined, false];
  for (const path of paths) {
    const before: SoundPart | undefined = part;
    part = soundPart(Buffer.from((await Deno.readFile(path)).buffer));
    damaged ||= !part?.end || (before !== undefined && (before.torn || before.crc !== part.openingCrc));
  }
  const tear = part?.torn && part.end > 0 ? { path: paths.at(-1)!, end: part.end } : undefined;
  const position = (tear && await readWalPosition(walDir, tear)) ?? unchecked;
  const verdict = damaged ? "damaged" : tear ? "torn" : "sound";
  return { verdict, position, commitLimit: part ? commitLimit(part, position) : position.commit };
}

/** A removal of the member itself would leave no cluster, so the mark stops before that. */
function commitLimit({ removals }: SoundPart, { memberId, index, commit }: WalPosition): number {
  const removal = removals.find((each) => each.memberId === memberId);
  return Math.max(commit, removal ? removal.index - 1 : index);
}

/** Each record's checksum goes on from that of the one before. */
function extend(crc: number, data: Uint8Array): number {
  return CRC32C.buf(data, crc) >>> 0;
}

/** Up to its end, or to a last write that a power cut has torn or cut short. Nothing, for any other damage. */
function soundPart(log: Buffer): SoundPart | undefined {
  const part: SoundPart = { end: 0, torn: true, openingCrc: 0, crc: 0, term: 0, removals: [] };
  while (part.end + FRAME_BYTES <= log.length) {
    const { length, padding } = walFrameAt(log, part.end);
    const [from, to] = [part.end + FRAME_BYTES, part.end + FRAME_BYTES + length];
    if (length === 0) break;
    if (to + padding > log.length) return to > log.length && endsWithin(log.subarray(from)) ? undefined : part;
    const { numbers = [], rest = Buffer.alloc(0) } = orUndefined(() => leadingFields(log.subarray(from, to))) ?? {};
    const [, type, crc = 0n] = numbers;
    if (type === undefined || (type !== WAL_RECORD.CRC && extend(part.crc, rest) !== Number(crc))) {
      return hasEmptySector(log, from, to + padding) ? part : undefined;
    }
    if (type === WAL_RECORD.STATE) part.term = Number(leadingFields(rest).numbers[1] ?? 0);
    if (type === WAL_RECORD.ENTRY) noteEntry(part, rest);
    if (part.end === 0) part.openingCrc = Number(crc);
    [part.end, part.crc] = [to + padding, Number(crc)];
  }
  return { ...part, torn: !log.subarray(part.end).equals(Buffer.alloc(log.length - part.end)) };
}

/** A record gives its data's length too, which tells a file that is cut short from a frame whose length is damaged. */
function endsWithin(bytes: Buffer): boolean {
  const data = orUndefined(() => leadingFields(bytes))?.rest;
  return data !== undefined && data.byteOffset + data.length < bytes.byteOffset + bytes.length;
}

/** An entry replaces those from its index on. */
function noteEntry({ removals }: SoundPart, entry: Buffer): void {
  const { numbers: [, type, , index = 0n], rest } = leadingFields(entry);
  while (removals.length > 0 && removals.at(-1)!.index >= index) removals.pop();
  const [, , change, member] = type === CONF_CHANGE && rest ? leadingFields(rest).numbers : [];
  if (change === REMOVE_NODE) removals.push({ index: Number(index), memberId: member.toString(16) });
}

/** That is how etcd tells a torn write from damage. */
function hasEmptySector(log: Buffer, from: number, to: number): boolean {
  for (let at = from, next; at < to; at = next) {
    next = Math.min(to, at - at % SECTOR_BYTES + SECTOR_BYTES);
    if (log.subarray(at, next).every((byte) => byte === 0)) return true;
  }
  return false;
}
