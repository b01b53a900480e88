import { Buffer } from "node:buffer";
import { type KeyValue, prefixRange, type RangeRequest } from "../etcd/kv.ts";
import { pagesOf, type PagingOptions } from "../etcd/paging.ts";
import { type RangePage, rangePage } from "../etcd/range-page.ts";
import type { AnyMember } from "./any-member.ts";

const PAGE_MS = 30_000;

export type ScanOptions = Pick<PagingOptions, "limit" | "keysOnly">;

function fetchPage(member: AnyMember, request: RangeRequest): Promise<RangePage> {
  const call = { signal: member.signal, timeoutMs: PAGE_MS, requireLeader: true };
  return member.repeatable((client) => rangePage(client, request, call));
}

/** Every key with this prefix, at one revision, which another member can go on from. It yields at least once. */
export async function* scanPrefix(
  member: AnyMember,
  prefix: Buffer,
  options: ScanOptions = {},
): AsyncGenerator<{ revision: number; kvs: KeyValue[] }> {
  const fetch = (request: RangeRequest): Promise<RangePage> => fetchPage(member, request);
  if (!member.kine) return yield* pagesOf(fetch, { ...prefixRange(prefix), ...options });
  // kine lists only whole folders, and older releases refuse to leave the values out.
  const folder = prefix.length === 0 ? Buffer.from("/") : prefix.subarray(0, prefix.lastIndexOf("/") + 1);
  let wanted = options.limit ?? Infinity;
  for await (const page of pagesOf(fetch, { ...prefixRange(folder), fixedEnd: true })) {
    const kvs = page.kvs.filter(({ key }) => key.subarray(0, prefix.length).equals(prefix)).slice(0, wanted);
    yield { revision: page.revision, kvs };
    if ((wanted -= kvs.length) === 0) return;
  }
}

export async function countPrefix(
  member: AnyMember,
  prefix: Buffer,
): Promise<{ revision: number; count: number }> {
  if (!member.kine || prefix.at(-1) === "/".charCodeAt(0)) {
    const page = await fetchPage(member, { ...prefixRange(prefix), countOnly: true });
    return { revision: page.revision, count: page.count };
  }
  const total = { revision: 0, count: 0 };
  for await (const page of scanPrefix(member, prefix)) {
    total.revision = page.revision;
    total.count += page.kvs.length;
  }
  return total;
}
