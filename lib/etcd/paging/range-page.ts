import { Buffer } from "node:buffer";
import protobuf from "protobufjs/light.js";
import { QuorateError } from "../../core/errors.ts";
import type { CallOptions, EtcdClient } from "../client.ts";
import { type KeyValue, type RangeRequest, wireRangeRequest } from "../kv.ts";

export interface RangePage {
  revision: number;
  /** Decoded on demand: records that live as long as a page make the heap grow. */
  kvs: Pick<KeyValue[], "length" | "slice">;
  more: boolean;
  /** The keys in the whole range, whatever the limit. */
  count: number;
  sizeBytes: number;
}

const NOTHING = Buffer.alloc(0);

/** Like `range`, for bulk reads: the general decoder builds each record three times and prints its numbers. */
export async function rangePage(client: EtcdClient, request: RangeRequest, options: CallOptions): Promise<RangePage> {
  return decodeRangePage(await client.callBytes("KV", "Range", wireRangeRequest(request), options));
}

export function decodeRangePage(reply: Buffer): RangePage {
  const reader = protobuf.Reader.create(reply);
  const offsets: number[] = [];
  const summary = { revision: 0, more: false, count: 0, sizeBytes: reply.length };
  checked(() => {
    while (reader.pos < reader.len) {
      const tag = reader.uint32();
      if (tag === 0x12) offsets.push(reader.pos);
      if (tag === 0x0a) summary.revision = headerRevision(reader, reader.uint32() + reader.pos);
      else if (tag === 0x18) summary.more = reader.bool();
      else if (tag === 0x20) summary.count = integer(reader);
      else reader.skipType(tag & 7);
    }
  });
  const recordAt = (offset: number): KeyValue => {
    reader.pos = offset;
    return keyValue(reader, reader.uint32() + reader.pos);
  };
  const slice = (from?: number, to?: number): KeyValue[] => checked(() => offsets.slice(from, to).map(recordAt));
  return { ...summary, kvs: { length: offsets.length, slice } };
}

/** etcd's KeyValue message, which is also how it stores a key. */
export function decodeKeyValue(message: Buffer): KeyValue {
  return keyValue(protobuf.Reader.create(message), message.length);
}

function checked<T>(decode: () => T): T {
  try {
    return decode();
  } catch (cause) {
    throw new QuorateError("failed", "the reply to a range is damaged; check that the endpoint is etcd", { cause });
  }
}

export function headerRevision(reader: protobuf.Reader, end: number): number {
  let revision = 0;
  while (reader.pos < end) {
    const tag = reader.uint32();
    if (tag === 0x18) revision = integer(reader);
    else reader.skipType(tag & 7);
  }
  return revision;
}

function keyValue(reader: protobuf.Reader, end: number): KeyValue {
  const kv: KeyValue = { key: NOTHING, value: NOTHING, createRevision: 0, modRevision: 0, version: 0 };
  while (reader.pos < end) {
    const tag = reader.uint32();
    if (tag === 0x0a) kv.key = reader.bytes() as Buffer;
    else if (tag === 0x10) kv.createRevision = integer(reader);
    else if (tag === 0x18) kv.modRevision = integer(reader);
    else if (tag === 0x20) kv.version = integer(reader);
    else if (tag === 0x2a) kv.value = reader.bytes() as Buffer;
    else if (tag === 0x30) kv.lease = String(reader.int64());
    else reader.skipType(tag & 7);
  }
  return kv;
}

function integer(reader: protobuf.Reader): number {
  const { low, high } = reader.int64();
  return high * 2 ** 32 + (low >>> 0);
}
