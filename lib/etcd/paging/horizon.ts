import { Buffer } from "node:buffer";
import type { RangePage } from "./range-page.ts";

// Counting this many keys costs etcd about as much as a further round trip.
const CHEAP_COUNT = 12_000;
const RECENT_PAGES = 4;
const MAX_GUESS_BYTES = 1024;
const TO_THE_END = Buffer.of(0);

/** A distance between keys, which are read as numbers of `digits` bytes. */
interface Stride {
  digits: number;
  width: bigint;
  /** What `width` is multiplied by when it finds no key. */
  growth: bigint;
}

/**
 * Guesses where each request of a paged read should end. etcd counts a request's whole range whatever its limit, so
 * asking for all the rest each time takes quadratic time.
 */
export class PagingHorizon {
  #recentStarts: Buffer[] = [];
  #stride?: Stride;

  constructor(readonly rangeEnd: Buffer) {}

  /** `key` starts the next request, `end` ended the last one, and `unread` keys remain in the whole range. */
  after(page: RangePage, { key, end, unread }: { key: Buffer; end: Buffer; unread: number }): Buffer {
    if (unread <= CHEAP_COUNT) return this.rangeEnd;
    const [first, last] = [page.kvs.slice(0, 1).at(0)?.key, page.kvs.slice(-1).at(0)?.key];
    // A copy, because a key is a view of its whole page.
    if (first) this.#recentStarts = [...this.#recentStarts.slice(1 - RECENT_PAGES), Buffer.from(first)];
    if (page.more && page.count <= CHEAP_COUNT) return end;
    // One page tells how dense the keys are here; several take in the gaps between their clusters too.
    const measured = last && strideOver(page.more ? first! : this.#recentStarts[0], last);
    const stride = this.#stride = measured ?? (this.#stride && widen(this.#stride));
    if (!stride) return this.rangeEnd;
    const hex = (asNumber(key, stride.digits) + stride.width).toString(16).padStart(2 * stride.digits, "0");
    if (hex.length > 2 * stride.digits) return this.rangeEnd;
    const guess = Buffer.from(hex, "hex");
    return this.rangeEnd.equals(TO_THE_END) || guess.compare(this.rangeEnd) < 0 ? guess : this.rangeEnd;
  }
}

function asNumber(key: Buffer, digits: number): bigint {
  return BigInt(`0x${key.toString("hex", 0, digits).padEnd(2 * digits, "0")}`);
}

function strideOver(first: Buffer, last: Buffer): Stride | undefined {
  const digits = Math.min(MAX_GUESS_BYTES, Math.max(first.length, last.length));
  const width = 2n * (asNumber(last, digits) - asNumber(first, digits));
  return width > 0n ? { digits, width, growth: 4n } : undefined;
}

// Keys leave most of the space empty, so the growth itself grows: any gap is crossed in a few requests.
function widen({ digits, width, growth }: Stride): Stride {
  return { digits, width: width * growth, growth: growth * 4n };
}
