import { Buffer } from "node:buffer";
import { QuorateError } from "../core/errors.ts";
import { isAtLeast } from "../core/etcd-version.ts";
import { type KeyValue, prefixRange, type RangeRequest } from "../etcd/kv.ts";
import { pagesOf, type PagingOptions } from "../etcd/paging/pages.ts";
import { type RangePage, rangePage } from "../etcd/paging/range-page.ts";
import { getStatus } from "../etcd/status.ts";
import { Cluster } from "./cluster.ts";

const PAGE_MS = 30_000;
// kine cannot page through an open-ended range, and PostgreSQL takes only text.
const ALL_TEXT = { key: Buffer.from("\u0001"), end: Buffer.from("\u{10ffff}") };

export interface ScanOptions extends Pick<PagingOptions, "limit" | "keysOnly" | "revision"> {
  /** The keys' leases are wanted, even with `keysOnly`. Default: false. */
  leases?: boolean;
}

function fetchPage(cluster: Cluster, request: RangeRequest): Promise<RangePage> {
  const call = { signal: cluster.signal, timeoutMs: PAGE_MS, requireLeader: true };
  return cluster.call((client) => rangePage(client, request, call));
}

/** Every key with this prefix, at one revision, which another member can go on from. It yields at least once. */
export async function* scanPrefix(
  cluster: Cluster,
  prefix: Buffer,
  options: ScanOptions = {},
): AsyncGenerator<{ revision: number; kvs: KeyValue[] }> {
  const { revision } = options;
  const fetch = (request: RangeRequest): Promise<RangePage> => fetchPage(cluster, request);
  if (!cluster.view.kine) {
    const keysOnly = options.keysOnly && !(options.leases && await omitsLeases(cluster));
    return yield* pagesOf(fetch, { ...prefixRange(prefix), limit: options.limit, keysOnly, revision });
  }
  // Older releases of kine refuse to leave the values out.
  let wanted = options.limit ?? Infinity;
  for await (const page of pagesOf(fetch, { ...await kineRange(cluster, prefix), fixedEnd: true, revision })) {
    const kvs = page.kvs.filter(({ key }) => key.subarray(0, prefix.length).equals(prefix)).slice(0, wanted);
    yield { revision: page.revision, kvs };
    if ((wanted -= kvs.length) === 0) return;
  }
}

/** From 3.7, etcd leaves the leases out along with the values. */
async function omitsLeases(cluster: Cluster): Promise<boolean> {
  const status = await getStatus(cluster.anyClient(), { signal: cluster.signal }).catch(() => undefined);
  return !status || isAtLeast(status.version, "3.7");
}

/** A range that holds the prefix. Older releases of kine list only whole folders, and give nothing for any other. */
async function kineRange(cluster: Cluster, prefix: Buffer): Promise<{ key: Buffer; end: Buffer }> {
  const folder = prefix.subarray(0, prefix.lastIndexOf("/") + 1);
  if (folder.length > 0) return prefixRange(folder);
  // kine always has a key of its own.
  if ((await fetchPage(cluster, { ...ALL_TEXT, countOnly: true })).count > 0) {
    return prefix.length > 0 ? prefixRange(prefix) : ALL_TEXT;
  }
  if (prefix.length === 0) return prefixRange("/");
  throw new QuorateError("refused", 'this release of kine lists only by folder, so give a prefix that has a "/"');
}

export async function countPrefix(
  cluster: Cluster,
  prefix: Buffer,
  revision?: number,
): Promise<{ revision: number; count: number }> {
  if (!cluster.view.kine || prefix.at(-1) === "/".charCodeAt(0)) {
    const page = await fetchPage(cluster, { ...prefixRange(prefix), countOnly: true, revision });
    return { revision: revision ?? page.revision, count: page.count };
  }
  const total = { revision: 0, count: 0 };
  for await (const page of scanPrefix(cluster, prefix, { revision })) {
    total.revision = page.revision;
    total.count += page.kvs.length;
  }
  return total;
}
