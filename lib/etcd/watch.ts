// A watch for bulk readers. etcd sends a revision in one reply however large, so that is read piece by piece. Its own
// option to send fragments takes quadratic time: minutes of a member's CPU for one deletion of 30,000 keys.
import { Buffer } from "node:buffer";
import protobuf from "protobufjs/light.js";
import { QuorateError } from "../core/errors.ts";
import type { EtcdClient } from "./client.ts";
import { EtcdError, statusError } from "./errors.ts";
import { type KeyRange, type KeyValue, wireRange } from "./kv.ts";
import { decodeKeyValue, headerRevision } from "./paging/range-page.ts";

const GRPC_HEAD_BYTES = 5;
const PIECE_BYTES = 1_000_000;

/** The revisions that a watch was to go on from are gone. */
export class WatchOvertaken extends QuorateError {}

export interface WatchPiece {
  /** Each has etcd's KeyValue message, which is also how it stores a key. A deletion has no value. */
  events: { deleted: boolean; message: Buffer }[];
  /** It ends a reply, and so a revision. */
  whole: boolean;
  /** The member's, in a reply's first piece. */
  revision?: number;
  compacted?: boolean;
  /** Why the watch was cancelled. */
  reason?: string;
}

/** From revision `from`, or with 0 from now on. The first piece is empty, and says that it has begun. It ends only by throwing. */
export async function* watchPieces(
  client: EtcdClient,
  keys: KeyRange,
  from: number,
  signal: AbortSignal,
): AsyncGenerator<WatchPiece> {
  const request = { create_request: { ...wireRange(keys), start_revision: from } };
  let why = "the member ended it";
  for await (const piece of piecesIn(client.streamRaw("Watch", "Watch", request, { signal, requireLeader: true }))) {
    if (piece.compacted) throw new WatchOvertaken("unavailable", "the watch fell behind a compaction");
    if (piece.reason === undefined) {
      yield piece;
      continue;
    }
    why = piece.reason || why;
    // etcd refuses a watch in a reply, and not with a status.
    const refusal = statusError(client.endpoint, 7, why.replace(/^rpc error: .*? desc = /, ""));
    if (refusal.kind === "denied") throw refusal;
    break;
  }
  throw new EtcdError("unavailable", client.endpoint, "lost", `a watch stopped: ${why}`);
}

export async function* piecesIn(
  chunks: AsyncIterable<Buffer>,
  pieceBytes: number = PIECE_BYTES,
): AsyncGenerator<WatchPiece> {
  let waiting: Buffer[] = [];
  let [waitingBytes, wantedBytes] = [0, GRPC_HEAD_BYTES];
  let unreadBytes: number | undefined;
  for await (const chunk of chunks) {
    waiting.push(chunk);
    for (waitingBytes += chunk.length; waitingBytes >= wantedBytes;) {
      const bytes = waiting.length === 1 ? waiting[0] : Buffer.concat(waiting);
      let used = GRPC_HEAD_BYTES;
      if (unreadBytes === undefined) unreadBytes = bytes.readUInt32BE(1);
      else {
        const piece: WatchPiece = { events: [], whole: false };
        unreadBytes -= used = readFields(bytes.subarray(0, unreadBytes), piece);
        if (unreadBytes > 0 && unreadBytes + used <= bytes.length) {
          throw new QuorateError("failed", "the reply to a watch is damaged");
        }
        if ((piece.whole = unreadBytes === 0)) unreadBytes = undefined;
        if (used > 0 || piece.whole) yield piece;
      }
      [waiting, waitingBytes] = [[bytes.subarray(used)], bytes.length - used];
      wantedBytes = unreadBytes === undefined
        ? GRPC_HEAD_BYTES
        : Math.min(unreadBytes, Math.max(pieceBytes, used > 0 ? 0 : 2 * waitingBytes));
    }
  }
}

/** Gives the length of the fields that were there in full. */
function readFields(bytes: Buffer, piece: WatchPiece): number {
  const reader = protobuf.Reader.create(bytes);
  for (let start = 0;; start = reader.pos) {
    if (start === bytes.length) return start;
    let tag: number;
    let at: number;
    try {
      tag = reader.uint32();
      at = reader.pos;
      reader.skipType(tag & 7);
    } catch {
      return start;
    }
    const end = reader.pos;
    reader.pos = at;
    if (tag === 0x0a) piece.revision = headerRevision(reader, reader.uint32() + reader.pos);
    else if (tag === 0x20) piece.reason ??= "";
    else if (tag === 0x28) piece.compacted = true;
    else if (tag === 0x32) piece.reason = reader.string();
    else if (tag === 0x5a) piece.events.push(readEvent(reader, reader.uint32() + reader.pos));
    reader.pos = end;
  }
}

function readEvent(reader: protobuf.Reader, end: number): WatchPiece["events"][number] {
  let [deleted, message]: [boolean, Buffer | undefined] = [false, undefined];
  while (reader.pos < end) {
    const tag = reader.uint32();
    if (tag === 0x08) deleted = reader.bool();
    else if (tag === 0x12) message = reader.bytes() as Buffer;
    else reader.skipType(tag & 7);
  }
  return { deleted, message: message ?? Buffer.alloc(0) };
}

/** The same, decoded, after revision `after` or from now on. Each batch has the revision that it reaches. */
export async function* watchWrites(
  client: EtcdClient,
  keys: KeyRange,
  after: number | undefined,
  signal: AbortSignal,
): AsyncGenerator<{ revision: number; kvs: KeyValue[] }> {
  for await (const { events, revision = 0 } of watchPieces(client, keys, after === undefined ? 0 : after + 1, signal)) {
    const kvs = events.map(({ message }) => decodeKeyValue(message));
    yield { revision: after = kvs.at(-1)?.modRevision ?? after ?? revision, kvs };
  }
}
