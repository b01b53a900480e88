import { Buffer } from "node:buffer";
import { QuorateError } from "../core/errors.ts";
import { wasCompacted } from "./compact.ts";
import type { KeyValue, RangeRequest } from "./kv.ts";
import type { RangePage } from "./range-page.ts";

// Values' sizes are unknown at first, and each may be over a megabyte.
const FIRST_PAGE_KEYS = 32;
const MAX_PAGE_KEYS = 1000;
const PAGE_BYTES = 2_000_000;
// Counting this many keys costs etcd less than a further round trip.
const CHEAP_COUNT = 4 * MAX_PAGE_KEYS;
const MAX_GUESS_BYTES = 1024;
const TO_THE_END = Buffer.of(0);

export interface PagingOptions {
  key: Buffer;
  end: Buffer;
  /** Stop after this many keys. */
  limit?: number;
  keysOnly?: boolean;
  /** Every request keeps `end`, from which kine derives the prefix. */
  fixedEnd?: boolean;
}

/** A guess at how far the next page reaches: keys are read as numbers of `digits` bytes. */
interface Stride {
  digits: number;
  width: bigint;
  /** What `width` is multiplied by when it falls short. */
  growth: bigint;
}

/**
 * Yields a range at one revision, page by page, and fetches the next page while the caller works.
 * etcd counts the whole range of a request whatever its limit, so naive paging takes quadratic time. Each request
 * therefore ends at a guess, which decides only the cost: the next one starts where the last left off.
 */
export async function* pagesOf(
  fetchPage: (request: RangeRequest) => Promise<RangePage>,
  options: PagingOptions,
): AsyncGenerator<{ revision: number; kvs: KeyValue[] }> {
  let { key, end, limit: wanted = Infinity } = options;
  let revision: number | undefined;
  let pageKeys = FIRST_PAGE_KEYS;
  let unread: number | undefined;
  let stride: Stride | undefined;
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
      const last = kvs.at(-1)?.key;
      key = page.more ? Buffer.concat([last!, Buffer.of(0)]) : end;
      stride = page.more ? strideOver(kvs[0].key, last!) : stride && widen(stride);
      end = (stride && !options.fixedEnd && unread > CHEAP_COUNT && guessEnd(key, stride, options.end)) || options.end;
      if (last) {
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

function asNumber(key: Buffer, digits: number): bigint {
  return BigInt(`0x${key.toString("hex", 0, digits).padEnd(2 * digits, "0")}`);
}

function strideOver(first: Buffer, last: Buffer): Stride | undefined {
  const digits = Math.min(MAX_GUESS_BYTES, Math.max(first.length, last.length));
  const width = 4n * (asNumber(last, digits) - asNumber(first, digits));
  return width > 0n ? { digits, width, growth: 16n } : undefined;
}

// Keys leave most of the space empty, so the growth itself grows: any gap is crossed in a few requests.
function widen({ digits, width, growth }: Stride): Stride {
  return { digits, width: width * growth, growth: growth * growth };
}

function guessEnd(key: Buffer, { digits, width }: Stride, rangeEnd: Buffer): Buffer | undefined {
  const hex = (asNumber(key, digits) + width).toString(16).padStart(2 * digits, "0");
  if (hex.length > 2 * digits) return undefined;
  const guess = Buffer.from(hex, "hex");
  return rangeEnd.equals(TO_THE_END) || guess.compare(rangeEnd) < 0 ? guess : undefined;
}
