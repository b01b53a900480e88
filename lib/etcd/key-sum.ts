// A checksum of a member's current keys, made by reading them. Unlike etcd's own hash, it lets writes go on.
import { Buffer } from "node:buffer";
import { crc32 } from "node:zlib";
import type { EtcdClient } from "./client.ts";
import { type KeyValue, prefixRange, type RangeRequest } from "./kv.ts";
import { pagesOf } from "./paging/pages.ts";
import { type RangePage, rangePage } from "./paging/range-page.ts";

const PAGE_MS = 15_000;
const SPREAD = 0x9e3779b1;

export function fingerprintOf({ key, value, createRevision, modRevision, version, lease }: KeyValue): number {
  const numbers = Math.imul(Math.imul(modRevision, SPREAD) ^ createRevision, SPREAD) ^ version;
  const head = crc32(key, numbers >>> 0);
  return crc32(value, lease === undefined || lease === "0" ? head : crc32(lease, head));
}

/** The sum of the fingerprints of all keys at a revision. `onRead` hears how many have been read so far. */
export async function sumKeys(
  client: EtcdClient,
  revision: number,
  signal: AbortSignal,
  onRead: (keys: number) => void,
): Promise<number> {
  const fetch = (request: RangeRequest): Promise<RangePage> =>
    rangePage(client, request, { signal, timeoutMs: PAGE_MS, requireLeader: true });
  let [sum, seen] = [0, 0];
  for await (const { kvs } of pagesOf(fetch, { ...prefixRange(Buffer.alloc(0)), revision })) {
    for (const kv of kvs) sum = (sum + fingerprintOf(kv)) >>> 0;
    onRead(seen += kvs.length);
  }
  return sum;
}
