import { Buffer } from "node:buffer";
import { setImmediate as nextTurn } from "node:timers/promises";
import { QuorateError } from "../../core/errors.ts";
import { garbageCounter } from "../../sys/garbage.ts";
import { type KeyValue, type RangeRequest, wasCompacted } from "../kv.ts";
import { PagingHorizon } from "./horizon.ts";
import type { RangePage } from "./range-page.ts";

// Values' sizes are unknown at first, and each may be over a megabyte.
const FIRST_PAGE_KEYS = 32;
const MAX_PAGE_KEYS = 2500;
const BATCH_KEYS = 100;
const PAGE_BYTES = 2_000_000;
// TLS, HTTP/2 and the decoded records each leave about a page's worth of garbage.
const COPIES_PER_PAGE = 3;

export interface PagingOptions {
  key: Buffer;
  end: Buffer;
  /** Stop after this many keys. */
  limit?: number;
  keysOnly?: boolean;
  /** Default: the newest. */
  revision?: number;
  /** Every request keeps `end`, from which kine derives the prefix. */
  fixedEnd?: boolean;
  /** Keys of the range, in order, that no request after the first reads across. */
  cuts?: Buffer[];
}

/**
 * Yields a range at one revision, in batches, and fetches the next page while the caller works.
 * A batch's bytes are valid only until the next is asked for.
 * Each request starts where the last left off, so where it ends decides only the cost.
 */
export async function* pagesOf(
  fetchPage: (request: RangeRequest) => Promise<RangePage>,
  options: PagingOptions,
): AsyncGenerator<{ revision: number; kvs: KeyValue[] }> {
  let { key, end, revision, limit: wanted = Infinity } = options;
  let pageKeys = FIRST_PAGE_KEYS;
  let unread: number | undefined;
  const horizon = new PagingHorizon(options.end);
  const countGarbage = garbageCounter();
  const ask = (): Promise<RangePage> => {
    const reply = fetchPage({ key, end, revision, limit: Math.min(pageKeys, wanted), keysOnly: options.keysOnly });
    // The caller may leave before it is awaited.
    reply.catch(() => {});
    return reply;
  };
  for (let next: Promise<RangePage> | undefined = ask(); next;) {
    const page: RangePage = await next.catch((error) => Promise.reject(explainCompaction(error, revision)));
    revision ??= page.revision;
    // Some releases of kine drop the NUL that moves a page past the last one. Its order is the database's, not bytewise.
    let from = key.at(-1) === 0 && page.kvs.slice(0, 1)[0]?.key.equals(key.subarray(0, -1)) ? 1 : 0;
    const fresh = page.kvs.length - from;
    if (page.more && fresh === 0) throw new QuorateError("failed", "the datastore promised keys but sent none");
    wanted -= fresh;
    unread = (unread ?? page.count) - fresh;
    const finished = wanted <= 0 || (!page.more && end === options.end);
    if (!finished) {
      key = page.more ? Buffer.concat([page.kvs.slice(-1)[0].key, Buffer.of(0)]) : end;
      if (!options.fixedEnd) end = horizon.after(page, { key, end, unread });
      const cut = options.cuts?.find((each) => each.compare(key) > 0);
      if (cut && (end === options.end || cut.compare(end) < 0)) end = cut;
      if (fresh > 0) {
        const fitting = Math.floor(PAGE_BYTES * fresh / page.sizeBytes);
        pageKeys = Math.max(2, Math.min(MAX_PAGE_KEYS, 4 * pageKeys, fitting));
      }
    }
    next = finished ? undefined : ask();
    do {
      // A request takes several turns of the event loop to reach the socket, and the caller's work allows none.
      await nextTurn();
      yield { revision, kvs: page.kvs.slice(from, from += BATCH_KEYS) };
    } while (from < page.kvs.length);
    release(page);
    countGarbage(COPIES_PER_PAGE * page.sizeBytes);
  }
}

/** Left to the collector, dead pages pile up to many times the size of the live ones. */
function release({ kvs, sizeBytes }: RangePage): void {
  const memory = kvs.slice(0, 1)[0]?.key.buffer as ArrayBuffer | undefined;
  // A small reply shares its memory with other buffers.
  if (memory?.byteLength === sizeBytes) memory.transfer(0);
}

function explainCompaction(error: unknown, revision: number | undefined): unknown {
  if (!wasCompacted(error)) return error;
  const message = `revision ${revision} was compacted before it had been read to the end, so the result is incomplete`;
  return new QuorateError("failed", `${message}; run the command again`, { cause: error });
}
