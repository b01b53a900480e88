import { Buffer } from "node:buffer";
import { QuorateError } from "../core/errors.ts";
import { wasCompacted } from "./compact.ts";
import type { KeyValue, RangeRequest } from "./kv.ts";
import { PagingHorizon } from "./paging-horizon.ts";
import type { RangePage } from "./range-page.ts";

// Values' sizes are unknown at first, and each may be over a megabyte.
const FIRST_PAGE_KEYS = 32;
const MAX_PAGE_KEYS = 2500;
const PAGE_BYTES = 2_000_000;

export interface PagingOptions {
  key: Buffer;
  end: Buffer;
  /** Stop after this many keys. */
  limit?: number;
  keysOnly?: boolean;
  /** Every request keeps `end`, from which kine derives the prefix. */
  fixedEnd?: boolean;
}

/**
 * Yields a range at one revision, page by page, and fetches the next page while the caller works.
 * Each request starts where the last left off, so where it ends decides only the cost.
 */
export async function* pagesOf(
  fetchPage: (request: RangeRequest) => Promise<RangePage>,
  options: PagingOptions,
): AsyncGenerator<{ revision: number; kvs: KeyValue[] }> {
  let { key, end, limit: wanted = Infinity } = options;
  let revision: number | undefined;
  let pageKeys = FIRST_PAGE_KEYS;
  let unread: number | undefined;
  const horizon = new PagingHorizon(options.end);
  const ask = (): Promise<RangePage> => {
    const reply = fetchPage({ key, end, revision, limit: Math.min(pageKeys, wanted), keysOnly: options.keysOnly });
    // The caller may leave before it is awaited.
    reply.catch(() => {});
    return reply;
  };
  for (let next: Promise<RangePage> | undefined = ask(); next;) {
    const page: RangePage = await next.catch((error) => Promise.reject(explainCompaction(error, revision)));
    revision ??= page.revision;
    // Some releases of kine drop the NUL that moves a page past the last one.
    const kvs = page.kvs[0]?.key.compare(key) < 0 ? page.kvs.slice(1) : page.kvs;
    if (page.more && kvs.length === 0) throw new QuorateError("failed", "the datastore promised keys but sent none");
    wanted -= kvs.length;
    unread = (unread ?? page.count) - kvs.length;
    const finished = wanted <= 0 || (!page.more && end === options.end);
    if (!finished) {
      key = page.more ? Buffer.concat([kvs.at(-1)!.key, Buffer.of(0)]) : end;
      if (!options.fixedEnd) end = horizon.after({ ...page, kvs }, { key, end, unread });
      if (kvs.length > 0) {
        const fitting = Math.floor(PAGE_BYTES * kvs.length / page.sizeBytes);
        pageKeys = Math.max(2, Math.min(MAX_PAGE_KEYS, 4 * pageKeys, fitting));
      }
    }
    next = finished ? undefined : ask();
    yield { revision, kvs };
  }
}

function explainCompaction(error: unknown, revision: number | undefined): unknown {
  if (!wasCompacted(error)) return error;
  const message = `revision ${revision} was compacted before it had been read to the end, so the result is incomplete`;
  return new QuorateError("failed", `${message}; run the command again`, { cause: error });
}
