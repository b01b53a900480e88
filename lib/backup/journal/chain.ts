// What a location's journal holds, by its files' names and the base snapshots' records.
import { isKind, QuorateError } from "../../core/errors.ts";
import { formatTime } from "../../core/units.ts";
import { findSnapshots } from "../inventory.ts";
import type { Recorded } from "../series.ts";
import type { Store } from "../store/store.ts";
import { type ClockMark, type ClockPart, parseClockMark, settleClock, wallTime } from "./clock.ts";
import { parseSegmentName, type Segment } from "./segment.ts";

/** Where a released `prune` does not look. */
export const JOURNAL_FOLDER = "journal";
const CHAIN_ID = /^([\da-f]{1,16})-(\d{1,15})$/;
const MAX_LISTINGS = 3;

/** Its `createdMs` is by the wall clock that is believed. */
export type Base = Recorded & { chainMs: number };

/** One history of one cluster, followed without a gap. */
export interface Chain {
  id: string;
  clusterId: string;
  startedMs: number;
  /** The snapshots to start from, oldest first. */
  bases: Base[];
  /** By their first revision. */
  segments: Segment[];
  marks: ClockMark[];
  clock: ClockPart[];
}

/** Moments that can be had. A chain has one such, unless files are missing. */
export interface Span {
  chain: Chain;
  bases: Base[];
  fromRevision: number;
  toRevision: number;
  fromMs: number;
  toMs: number;
  /** The chain goes on from this revision, but what lies between is gone. */
  resumesAfter?: number;
}

export function newChain(clusterId: string, startedMs: number): Chain {
  return { id: `${clusterId}-${startedMs}`, clusterId, startedMs, bases: [], segments: [], marks: [], clock: [] };
}

/** Oldest first. */
export function chainsOf(bases: Recorded[], segments: Segment[], marks: ClockMark[], nowMs: number): Chain[] {
  const chains = new Map<string, Chain>();
  const chainWith = (id: string): Chain => {
    const [, clusterId, startedMs] = CHAIN_ID.exec(id)!;
    return chains.get(id) ?? chains.set(id, { ...newChain(clusterId, +startedMs), id }).get(id)!;
  };
  const timed = bases.map((base): Base => ({ ...base, chainMs: base.record.chainMs ?? base.createdMs }));
  for (const base of timed.sort((a, b) => a.record.revision - b.record.revision || a.chainMs - b.chainMs)) {
    if (CHAIN_ID.test(base.record.base)) chainWith(base.record.base).bases.push(base);
  }
  for (const segment of segments.toSorted((a, b) => a.after - b.after || a.last - b.last || a.untilMs - b.untilMs)) {
    chainWith(segment.chain).segments.push(segment);
  }
  for (const mark of marks) chainWith(mark.chain).marks.push(mark);
  for (const chain of chains.values()) {
    chain.clock = settleClock(chain.marks, chainTimesOf(chain), nowMs);
    for (const base of chain.bases) base.createdMs = wallTime(chain.clock, base.chainMs);
  }
  return [...chains.values()].sort((a, b) => a.startedMs - b.startedMs);
}

export function chainTimesOf({ bases, segments }: Chain): number[] {
  return [...bases.map(({ chainMs }) => chainMs), ...segments.map(({ untilMs }) => untilMs)];
}

/** When the last of its segments was written, by the wall clock. */
export function lastWrittenMs({ clock, segments }: Chain): number {
  return wallTime(clock, segments.reduce((last, { untilMs }) => Math.max(last, untilMs), 0));
}

export function spansOf(chain: Chain): Span[] {
  const spans: Span[] = [];
  for (const base of chain.bases) {
    const { chainMs, record: { revision } } = base;
    const earlier = spans.at(-1);
    if (earlier && revision <= earlier.toRevision) {
      earlier.bases.push(base);
      earlier.toMs = Math.max(earlier.toMs, chainMs);
      continue;
    }
    const span: Span = {
      chain,
      bases: [base],
      fromRevision: revision,
      toRevision: revision,
      fromMs: chainMs,
      toMs: chainMs,
    };
    for (const { after, last, untilMs } of chain.segments) {
      if (after > span.toRevision) span.resumesAfter ??= after;
      else if (last >= span.toRevision) [span.toRevision, span.toMs] = [last, Math.max(span.toMs, untilMs)];
    }
    spans.push(span);
  }
  return spans.map((span) => (
    { ...span, fromMs: wallTime(chain.clock, span.fromMs), toMs: wallTime(chain.clock, span.toMs) }
  ));
}

/** Oldest first. A writer that merges segments meanwhile can make one seem missing, so that is looked at again. */
export async function listChains(journal: Store): Promise<Chain[]> {
  for (let listings = 1;; listings++) {
    const files = await journal.list(() => true).catch((error) =>
      !journal.s3 && isKind(error, "not-found") ? [] : Promise.reject(error)
    );
    const found = await findSnapshots(journal, files);
    const chains = chainsOf(
      found.filter((base): base is Recorded => base.record !== undefined),
      files.flatMap(({ name }) => parseSegmentName(name) ?? []),
      files.flatMap(({ name }) => parseClockMark(name) ?? []),
      Date.now(),
    );
    if (listings === MAX_LISTINGS || chains.flatMap(spansOf).every((span) => span.resumesAfter === undefined)) {
      return chains;
    }
  }
}

export function describeEnd({ toRevision, toMs }: Pick<Span, "toRevision" | "toMs">): string {
  return `--revision ${toRevision}, of ${formatTime(toMs)}`;
}

export function describeMissing({ toRevision, resumesAfter }: Span): string | undefined {
  if (resumesAfter === undefined) return undefined;
  const first = toRevision + 1;
  return `the segments with ${
    first === resumesAfter ? `revision ${first}` : `revisions ${first} to ${resumesAfter}`
  } are missing`;
}

export function refuseMissing(span: Span): void {
  const missing = describeMissing(span);
  if (!missing) return;
  throw new QuorateError(
    "usage",
    `in chain ${span.chain.id}, ${missing}; the last moment before them is ${describeEnd(span)}`,
    {
      details: { problem: "missing", lastRevision: span.toRevision },
    },
  );
}
