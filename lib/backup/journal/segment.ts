// A segment: whole revisions, with the times at which they came. Its name tells all that needs no key.
import { Buffer } from "node:buffer";
import { createHash } from "node:crypto";
import { QuorateError } from "../../core/errors.ts";
import { printable } from "../../core/text.ts";
import { type Identities, needsIdentity } from "../format/age.ts";
import type { Pair } from "../format/bolt-writer.ts";
import { changeIn, REVISION_BYTES } from "../format/keys.ts";
import { chunksOf, Damage, type Source } from "../format/source.ts";
import type { AuthLook } from "./users-rule.ts";

export const SEGMENT_HEAD: Buffer = Buffer.from("quorate journal 1\n");
export const FRAME_KIND = {
  time: 1,
  put: 2,
  delete: 3,
  lease: 4,
  late: 5,
  leaseEnded: 6,
  authLook: 7,
  users: 8,
  members: 9,
} as const;
/** Of a position at which no change was seen. */
export const NO_MARK = "0";
const FRAME_HEAD_BYTES = 5;
const MAX_FRAME_BYTES = 256 * 1024 * 1024;
const [NUMBER_BYTES, LEASE_BYTES, LOOK_BYTES] = [6, 8, 24];
const HASH_DIGITS = 32;
const NAME =
  /^([\da-f]{1,16}-\d{1,15})\.(\d{1,16})-(\d{1,16})\.(\d{1,15})\.([\da-f]{1,16})\.([\da-f]{32})\.seg(\.age)?$/;

export interface Segment {
  name: string;
  chain: string;
  /** It has the revisions after this one, up to `last`. With none, it only says that nothing has changed. */
  after: number;
  last: number;
  /** The last time in it, on the chain's own clock. */
  untilMs: number;
  /** A hash of the changes of revision `last`, by which a history that was rewritten shows. */
  mark: string;
  /** Of the file as it is stored. */
  hash: string;
  encrypted: boolean;
}

export function segmentName({ chain, after, last, untilMs, mark, hash, encrypted }: Omit<Segment, "name">): string {
  return `${chain}.${after}-${last}.${untilMs}.${mark}.${hash.slice(0, HASH_DIGITS)}.seg${encrypted ? ".age" : ""}`;
}

export function parseSegmentName(name: string): Segment | undefined {
  const [, chain, after, last, untilMs, mark, hash, age] = NAME.exec(name) ?? [];
  if (chain === undefined || +after > +last) return undefined;
  return { name, chain, after: +after, last: +last, untilMs: +untilMs, mark, hash, encrypted: age !== undefined };
}

/** A frame is its kind in one byte, the length of the rest in four, and the rest. */
function newFrame(kind: number, length: number): Buffer {
  const frame = Buffer.allocUnsafe(FRAME_HEAD_BYTES + length);
  frame[0] = kind;
  frame.writeUInt32BE(length, 1);
  return frame;
}

/** The changes before it had come by then, and those up to the next such frame came then. */
export function timeFrame(ms: number): Buffer {
  const frame = newFrame(FRAME_KIND.time, NUMBER_BYTES);
  frame.writeUIntBE(ms, FRAME_HEAD_BYTES, NUMBER_BYTES);
  return frame;
}

/** The changes after it were caught up on, and were made at some time since the time before it. */
export function lateFrame(): Buffer {
  return newFrame(FRAME_KIND.late, 0);
}

/** An entry of etcd's `key` bucket. */
export function changeFrame({ key, value }: Pair): Buffer {
  const frame = newFrame(key.length > REVISION_BYTES ? FRAME_KIND.delete : FRAME_KIND.put, key.length + value.length);
  frame.set(key, FRAME_HEAD_BYTES);
  frame.set(value, FRAME_HEAD_BYTES + key.length);
  return frame;
}

/** With no TTL, the lease had ended when it was asked about. */
export function leaseFrame(id: string, seconds: number | undefined): Buffer {
  const frame = newFrame(seconds ? FRAME_KIND.lease : FRAME_KIND.leaseEnded, LEASE_BYTES + NUMBER_BYTES);
  frame.writeBigInt64BE(BigInt(id), FRAME_HEAD_BYTES);
  frame.writeUIntBE(seconds ?? 0, FRAME_HEAD_BYTES + LEASE_BYTES, NUMBER_BYTES);
  return frame;
}

export function authLookFrame({ revision, version, timeMs }: AuthLook): Buffer {
  const frame = newFrame(FRAME_KIND.authLook, LOOK_BYTES);
  [revision, timeMs, version].forEach((value, index) =>
    frame.writeBigUInt64BE(BigInt(value), FRAME_HEAD_BYTES + 8 * index)
  );
  return frame;
}

export function authLookIn(frame: Buffer): AuthLook {
  const [revision, timeMs, version] = [0, 8, 16].map((at) => Number(frame.readBigUInt64BE(FRAME_HEAD_BYTES + at)));
  return { revision, timeMs, version };
}

export function frameAround(kind: number, content: Uint8Array): Buffer {
  const frame = newFrame(kind, content.length);
  frame.set(content, FRAME_HEAD_BYTES);
  return frame;
}

export function contentOf(frame: Buffer): Buffer {
  return frame.subarray(FRAME_HEAD_BYTES);
}

export function timeIn(frame: Buffer): number {
  return frame.readUIntBE(FRAME_HEAD_BYTES, NUMBER_BYTES);
}

export function isChange(frame: Buffer): boolean {
  return frame[0] === FRAME_KIND.put || frame[0] === FRAME_KIND.delete;
}

export function pairIn(frame: Buffer): Pair {
  const valueAt = FRAME_HEAD_BYTES + REVISION_BYTES + Number(frame[0] === FRAME_KIND.delete);
  return { key: frame.subarray(FRAME_HEAD_BYTES, valueAt), value: frame.subarray(valueAt) };
}

export function revisionIn(frame: Buffer): number {
  return frame.readUInt32BE(FRAME_HEAD_BYTES) * 2 ** 32 + frame.readUInt32BE(FRAME_HEAD_BYTES + 4);
}

export function leaseIn(frame: Buffer): [id: string, seconds: number] {
  return [
    String(frame.readBigInt64BE(FRAME_HEAD_BYTES)),
    frame.readUIntBE(FRAME_HEAD_BYTES + LEASE_BYTES, NUMBER_BYTES),
  ];
}

/** By kind. Other kinds are passed on as they are, so that a later release can add some. */
const LEAST_BYTES: Record<number, number> = {
  [FRAME_KIND.time]: NUMBER_BYTES,
  [FRAME_KIND.put]: REVISION_BYTES,
  [FRAME_KIND.delete]: REVISION_BYTES + 1,
  [FRAME_KIND.lease]: LEASE_BYTES + NUMBER_BYTES,
  [FRAME_KIND.leaseEnded]: LEASE_BYTES + NUMBER_BYTES,
  [FRAME_KIND.authLook]: LOOK_BYTES,
};
const torn = (): Damage => new Damage("database", "its content is malformed");

/** In batches. The frames stay valid when the chunks' buffer is reused. */
export async function* framesIn(chunks: AsyncIterable<Uint8Array>): AsyncGenerator<Buffer[]> {
  let waiting: Buffer[] = [];
  let [waitingBytes, neededBytes, begun] = [0, SEGMENT_HEAD.length, false];
  for await (const chunk of chunks) {
    if ((waitingBytes += chunk.length) < neededBytes) {
      waiting.push(Buffer.from(chunk));
      continue;
    }
    const bytes = Buffer.concat([...waiting, chunk]);
    let at = begun ? 0 : skipHead(bytes);
    begun = true;
    const frames: Buffer[] = [];
    for (neededBytes = FRAME_HEAD_BYTES; at + neededBytes <= bytes.length; neededBytes = FRAME_HEAD_BYTES) {
      const length = bytes.readUInt32BE(at + 1);
      if (length > MAX_FRAME_BYTES || length < (LEAST_BYTES[bytes[at]] ?? 0)) throw torn();
      if (at + (neededBytes += length) > bytes.length) break;
      frames.push(bytes.subarray(at, at += neededBytes));
    }
    [waiting, waitingBytes] = [[bytes.subarray(at)], bytes.length - at];
    yield frames;
  }
  if (waitingBytes > 0 || !begun) throw torn();
}

function skipHead(bytes: Buffer): number {
  if (bytes.subarray(0, SEGMENT_HEAD.length).equals(SEGMENT_HEAD)) return SEGMENT_HEAD.length;
  const version = /^quorate journal (\d{1,9})/.exec(bytes.toString("latin1", 0, 32))?.[1];
  throw version && version !== "1"
    ? new Damage("database", `it has version ${version}, which needs a newer quorate`)
    : torn();
}

export interface SegmentReading {
  signal: AbortSignal;
  identityFile?: Identities;
}

async function* checkedChunks(source: Source, { hash }: Segment, signal: AbortSignal): AsyncGenerator<Buffer> {
  const actual = createHash("sha256");
  for await (const chunk of chunksOf(source, signal)) {
    actual.update(chunk);
    yield chunk;
  }
  if (!actual.digest("hex").startsWith(hash)) throw new Damage("checksum", "its content does not match its SHA-256");
}

/** The frames can be trusted only once the last has been read. */
export async function* readSegment(
  source: Source,
  segment: Segment,
  { signal, identityFile }: SegmentReading,
): AsyncGenerator<Buffer[]> {
  if (segment.encrypted && !identityFile) throw needsIdentity(segment.name);
  const stored = checkedChunks(source, segment, signal);
  let revision = segment.after;
  for await (const frames of framesIn(segment.encrypted ? identityFile!.decrypted(stored) : stored)) {
    for (const frame of frames) {
      if (!isChange(frame)) continue;
      const next = revisionIn(frame);
      if (next !== revision + 1 && (next !== revision || next === segment.after)) throw torn();
      revision = next;
    }
    yield frames;
  }
  if (revision !== segment.last) throw new Damage("record", "it does not hold the revisions that its name says");
}

/** Without the key, an encrypted one is checked by its hash alone. */
export async function checkSegment(source: Source, segment: Segment, options: SegmentReading): Promise<void> {
  const sealed = segment.encrypted && !options.identityFile;
  if (sealed) { for await (const _ of checkedChunks(source, segment, options.signal)); }
  else {
    for await (const frames of readSegment(source, segment, options)) {
      for (const frame of frames) if (isChange(frame)) changeIn(pairIn(frame));
    }
  }
}

/** For what went wrong while one was read. */
export function blameSegment(error: unknown, place: string, { after }: Segment): unknown {
  if (!(error instanceof Damage)) return error;
  const message = `${printable(place)} is damaged: ${error.message}; the last moment before it is --revision ${after}`;
  return new QuorateError("usage", message, { details: { problem: error.problem, place, lastRevision: after } });
}
