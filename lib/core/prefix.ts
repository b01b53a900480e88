// How keys are grouped wherever quorate says what fills a database, or what is being written.

const MAX_PREFIX_LENGTH = 200;
const MAX_PREFIXES = 50_000;

/** Keys and prefixes have a character for each byte here, as in latin1, since a key need not be text. */
export interface Grouping {
  /** What all the keys start with. */
  base: string;
  /** Folders below `base`. Default: a Kubernetes resource, and at least one folder. */
  depth?: number;
}

export function prefixOf(key: string, { base, depth }: Grouping = { base: "" }): string {
  const start = key.slice(0, base.length + MAX_PREFIX_LENGTH);
  let end = base.length;
  for (let folders = 0; folders < (depth ?? 1); folders++) end = start.indexOf("/", end + 1) + 1 || end;
  if (depth === undefined || end === 0) end = Math.max(end, usualPrefix(start).length);
  return start.slice(0, end);
}

/** Two folders deep, which is a resource in Kubernetes, or three for a custom one. */
function usualPrefix(key: string): string {
  const folder = /^\/registry\/[^/]*\.[^/]*\/[^/]*\/|^\/?(?:[^/]+\/){1,2}/.exec(key)?.[0];
  // Keys in no folder mostly differ by a number.
  return folder ?? /^.\D*/s.exec(key)?.[0] ?? "";
}

export interface PrefixSize {
  prefix: string;
  /** Those that exist. */
  keys: number;
  /** Of keys and values. */
  liveBytes: number;
  historyBytes: number;
}

/** Totals by prefix, in bounded memory. */
export class PrefixSizes {
  readonly #sizes = new Map<string, PrefixSize>();

  constructor(readonly grouping: Grouping = { base: "" }) {}

  /** The totals to count this key in. They are the same ones each time. */
  of(key: string): PrefixSize {
    let prefix = prefixOf(key, this.grouping);
    if (this.#sizes.size >= MAX_PREFIXES && !this.#sizes.has(prefix)) {
      prefix = prefix.slice(0, this.grouping.base.length + 2);
    }
    let size = this.#sizes.get(prefix);
    if (!size) this.#sizes.set(prefix = detached(prefix), size = { prefix, keys: 0, liveBytes: 0, historyBytes: 0 });
    return size;
  }

  largestFirst(): PrefixSize[] {
    return [...this.#sizes.values()].sort((a, b) => storedBytes(b) - storedBytes(a) || (a.prefix < b.prefix ? -1 : 1));
  }
}

export function storedBytes(size: { liveBytes: number; historyBytes: number }): number {
  return size.liveBytes + size.historyBytes;
}

/** A slice keeps the whole of its string alive, and a key may have a megabyte. */
function detached(text: string): string {
  return [...text].join("");
}
