// Counts writes by key and prefix. It does no I/O, and reads no clock.
import type { Buffer } from "node:buffer";
import { type Grouping, prefixOf } from "../../core/prefix.ts";
import { HeavyHitters } from "./heavy-hitters.ts";

export const TRACKED_NAMES = 1000;
const MAX_KEY_BYTES = 1024;
const MAX_WRITER_LENGTH = 128;

export type LoadMeasure = "writes" | "bytes";

export interface Load {
  /** Puts and deletions. */
  writes: number;
  /** Of keys and values. */
  bytes: number;
  /** The one that made most of the puts, if one did; otherwise any of those that wrote, or none. */
  writer?: string;
}

/** Names have a character for each byte. */
export type NamedLoad = Load & { name: string };

export interface Busiest {
  writes: number;
  bytes: number;
  /** False if there were too many names to keep, so that a row may count too little. */
  exact: boolean;
  keys: NamedLoad[];
  prefixes: NamedLoad[];
}

/** `lead` is the writer's lead in a majority vote, which needs no count for each candidate. */
type Count = Load & { lead: number };

const newCount = (): Count => ({ writes: 0, bytes: 0, lead: 0 });

export class WriteTally {
  readonly total = newCount();
  readonly keys = new HeavyHitters(TRACKED_NAMES, newCount);
  readonly prefixes = new HeavyHitters(TRACKED_NAMES, newCount);

  constructor(readonly grouping: Grouping, readonly measure: LoadMeasure) {}

  add(key: Buffer, valueBytes: number, writer?: string): void {
    const name = key.toString("latin1", 0, this.grouping.base.length + MAX_KEY_BYTES);
    if (writer && writer.length > MAX_WRITER_LENGTH) writer = undefined;
    // A deletion has no value to tell its writer, so it has no vote. A value that names none votes for none.
    const write = { writes: 1, bytes: key.length + valueBytes, writer, lead: Math.sign(valueBytes) };
    addTo(this.total, write);
    addTo(this.keys.add(name, write[this.measure]), write);
    addTo(this.prefixes.add(prefixOf(name, this.grouping), write[this.measure]), write);
  }
}

function addTo(count: Count, more: Count): Count {
  if (count.writes === 0) count.writer = more.writer;
  count.writes += more.writes;
  count.bytes += more.bytes;
  count.lead += more.writer === count.writer ? more.lead : -more.lead;
  if (count.lead < 0) [count.writer, count.lead] = [more.writer, -count.lead];
  return count;
}

/** The tallies taken together, with at most `rows` keys and as many prefixes. */
export function busiestIn(tallies: WriteTally[], measure: LoadMeasure, rows: number): Busiest {
  const ranked = (kind: "keys" | "prefixes"): NamedLoad[] => {
    const sums = new Map<string, Count>();
    for (const tally of tallies) {
      for (const [name, count] of tally[kind]) sums.set(name, addTo(sums.get(name) ?? newCount(), count));
    }
    return [...sums].sort(([x, a], [y, b]) => b[measure] - a[measure] || b.bytes - a.bytes || (x < y ? -1 : 1))
      .slice(0, rows).map(([name, { writes, bytes, writer }]) => ({ name, writes, bytes, writer }));
  };
  const { writes, bytes } = tallies.reduce((sum, { total }) => addTo(sum, total), newCount());
  const exact = tallies.every(({ keys, prefixes }) => keys.missed + prefixes.missed === 0);
  return { writes, bytes, exact, keys: ranked("keys"), prefixes: ranked("prefixes") };
}
