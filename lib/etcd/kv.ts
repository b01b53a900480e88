import { Buffer } from "node:buffer";
import type { ICompare, IKeyValue, IRangeRequest, IRangeResponse, IRequestOp, IWatchResponse } from "etcd3/lib/rpc.js";
import type { CallOptions, EtcdClient } from "./client.ts";
import { EtcdError, etcdSaid } from "./errors.ts";
import { type Header, toHeader } from "./wire/header.ts";

/** Where kube-apiservers agree on who compacts, and learn how far. */
export const COMPACT_KEY = "compact_rev_key";

export type Bytes = string | Uint8Array;

export interface KeyValue {
  key: Buffer;
  value: Buffer;
  createRevision: number;
  modRevision: number;
  version: number;
  /** A decimal ID; absent for a key with no lease. */
  lease?: string;
}

/** One key, or with `end` the keys from `key` up to but not including it. */
export interface KeyRange {
  key: Bytes;
  end?: Bytes;
}

export interface RangeRequest extends KeyRange {
  limit?: number;
  revision?: number;
  keysOnly?: boolean;
  countOnly?: boolean;
  /** Answer from the member's own data, without quorum. kine refuses it. */
  serializable?: boolean;
}

export interface RangeResult {
  header: Header;
  kvs: KeyValue[];
  more: boolean;
  count: number;
}

/** Holds if the field compares so for every key in the range. An absent key has 0 for each number. */
export interface Condition extends KeyRange {
  field: "version" | "createRevision" | "modRevision";
  is: "=" | "<" | ">" | "!=";
  value: number;
}

export type TxnOperation =
  | { get: RangeRequest }
  | { put: { key: Bytes; value: Bytes; lease?: string } }
  | { delete: KeyRange };

export interface TxnResult {
  header: Header;
  succeeded: boolean;
  /** One for each operation of the branch that ran. */
  results: { range?: RangeResult; deleted?: number }[];
}

function bytes(value: Bytes): Buffer {
  return typeof value === "string" ? Buffer.from(value) : Buffer.from(value.buffer, value.byteOffset, value.byteLength);
}

/** Every key that starts with `prefix`. The empty prefix is every key. */
export function prefixRange(prefix: Bytes): { key: Buffer; end: Buffer } {
  const key = bytes(prefix);
  const last = key.findLastIndex((byte) => byte < 0xff);
  const end = last < 0 ? Buffer.of(0) : Buffer.from(key.subarray(0, last + 1));
  if (last >= 0) end[last]++;
  return { key: key.length === 0 ? Buffer.of(0) : key, end };
}

/** Revision 0 says that the key is absent. */
export function lastChangedAt(key: Bytes, revision: number): Condition {
  return { key, field: "modRevision", is: "=", value: revision };
}

export function toKeyValue(kv: IKeyValue): KeyValue {
  return {
    key: Buffer.isBuffer(kv.key) ? kv.key : Buffer.from(kv.key),
    value: Buffer.isBuffer(kv.value) ? kv.value : Buffer.from(kv.value),
    createRevision: Number(kv.create_revision),
    modRevision: Number(kv.mod_revision),
    version: Number(kv.version),
    lease: kv.lease === "0" ? undefined : kv.lease,
  };
}

export function wireRange({ key, end }: KeyRange): { key: Buffer; range_end?: Buffer } {
  return { key: bytes(key), range_end: end === undefined ? undefined : bytes(end) };
}

export function wireRangeRequest(request: RangeRequest): IRangeRequest {
  const { limit, revision, serializable, keysOnly, countOnly } = request;
  return { ...wireRange(request), limit, revision, serializable, keys_only: keysOnly, count_only: countOnly };
}

function toRangeResult(reply: IRangeResponse): RangeResult {
  return {
    header: toHeader(reply.header),
    kvs: reply.kvs.map(toKeyValue),
    more: reply.more,
    count: Number(reply.count),
  };
}

function wireCondition(condition: Condition): ICompare {
  const result = ({ "=": "Equal", "<": "Less", ">": "Greater", "!=": "NotEqual" } as const)[condition.is];
  const common = { ...wireRange(condition), result };
  if (condition.field === "version") return { ...common, target: "Version", version: condition.value };
  if (condition.field === "modRevision") return { ...common, target: "Mod", mod_revision: condition.value };
  return { ...common, target: "Create", create_revision: condition.value };
}

function wireOperation(operation: TxnOperation): IRequestOp {
  if ("get" in operation) return { request_range: wireRangeRequest(operation.get) };
  if ("delete" in operation) return { request_delete_range: wireRange(operation.delete) };
  const { key, value, lease } = operation.put;
  return { request_put: { key: bytes(key), value: bytes(value), lease } };
}

export async function range(client: EtcdClient, request: RangeRequest, options: CallOptions): Promise<RangeResult> {
  return toRangeResult(await client.rpc(options).kv.range(wireRangeRequest(request)));
}

export async function txn(
  client: EtcdClient,
  request: { when?: Condition[]; then: TxnOperation[]; otherwise?: TxnOperation[] },
  options: CallOptions,
): Promise<TxnResult> {
  const reply = await client.rpc(options).kv.txn({
    compare: request.when?.map(wireCondition),
    success: request.then.map(wireOperation),
    failure: request.otherwise?.map(wireOperation),
  });
  const results = reply.responses.map(({ response_range: found, response_delete_range: removed }) => ({
    range: found ? toRangeResult(found) : undefined,
    deleted: removed ? Number(removed.deleted) : undefined,
  }));
  return { header: toHeader(reply.header), succeeded: reply.succeeded, results };
}

/**
 * Yields all the keys in a small range: as they are now, and again after each change.
 * It ends only by throwing; call it again, on any member, to go on. Keys must be text.
 */
export async function* followKeys(client: EtcdClient, keys: KeyRange, signal: AbortSignal): AsyncGenerator<KeyValue[]> {
  const call = { signal, requireLeader: true };
  const { header, kvs } = await range(client, keys, call);
  const current = new Map(kvs.map((kv) => [kv.key.toString(), kv]));
  yield kvs;
  const request = { create_request: { ...wireRange(keys), start_revision: header.revision + 1 } };
  let why = "the member ended it";
  for await (const reply of client.stream<IWatchResponse>("Watch", "Watch", request, call)) {
    if (reply.canceled) {
      why = reply.cancel_reason || "its revision was compacted";
      break;
    }
    for (const event of reply.events) {
      const kv = toKeyValue(event.kv);
      if (event.type === "Delete") current.delete(kv.key.toString());
      else current.set(kv.key.toString(), kv);
    }
    if (reply.events.length > 0) yield [...current.values()];
  }
  throw new EtcdError("unavailable", client.endpoint, "lost", `a watch stopped: ${why}`);
}

export function wasCompacted(error: unknown): boolean {
  return etcdSaid(error, "required revision has been compacted");
}

/**
 * Drops the history before `revision`, and says whether any was left to drop.
 * With `physical`, it returns once this member has freed the pages, even if another call began the work.
 */
export async function compact(
  client: EtcdClient,
  request: { revision: number; physical: boolean },
  options: CallOptions,
): Promise<boolean> {
  try {
    await client.rpc(options).kv.compact(request);
    return true;
  } catch (error) {
    if (wasCompacted(error)) return false;
    throw error;
  }
}

/** The revision that a compactor has written to `compact_rev_key`, if that makes sense. */
export function announcedIn(mark: Pick<KeyValue, "value"> | undefined, current: number): number | undefined {
  const revision = Number(/^\d+$/.exec(mark?.value.toString() ?? "")?.[0]);
  return revision > 1 && revision <= current ? revision : undefined;
}

/** Whether history from before `revision` can still be read. */
export function isUncompacted(
  client: EtcdClient,
  revision: number,
  options: CallOptions,
  readableKey: Bytes = COMPACT_KEY,
): Promise<boolean> {
  return range(client, { key: readableKey, revision: revision - 1, countOnly: true }, options)
    .then(() => true, (error) => wasCompacted(error) ? false : Promise.reject(error));
}

/** The oldest revision that can still be read. etcd has no call for it, so this bisects. */
export async function oldestRevision(
  client: EtcdClient,
  current: number,
  options: CallOptions,
  readableKey: Bytes = COMPACT_KEY,
): Promise<number> {
  let [low, high] = [1, current];
  while (low < high) {
    const revision = Math.floor((low + high) / 2);
    if (await isUncompacted(client, revision + 1, options, readableKey)) high = revision;
    else low = revision + 1;
  }
  return low;
}
