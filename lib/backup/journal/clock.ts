// A chain has a clock of its own, which never steps. Marks beside it say how the writers' wall clocks stood to it.

/** Two writers' clocks may differ by this much, and both be right. */
const WRITERS_SKEW_MS = 5000;
/** Another node's clock may be this far ahead. */
export const CLOCK_SKEW_MS = 300_000;
const NAME = /^([\da-f]{1,16}-\d{1,15})\.(\d{1,15})\.(\d{1,9})\.(-?\d{1,15})\.clock$/;

export const CLOCK_MARK_CONTENT = "quorate clock 1\n";

/** From `sinceMs` on the chain's clock, one writer wrote. Its wall clock was `shiftMs` ahead after so many steps. */
export interface ClockMark {
  name: string;
  chain: string;
  sinceMs: number;
  steps: number;
  shiftMs: number;
}

/** One writer's part of a chain, with the wall clock that is believed for all of it. */
export interface ClockPart {
  sinceMs: number;
  shiftMs: number;
  /** The writer's clock stepped, so its earlier times are corrected. */
  stepped: boolean;
  /** A later clock shows that this one was wrong, but not by how much. */
  wrong: boolean;
}

export function clockMarkName({ chain, sinceMs, steps, shiftMs }: Omit<ClockMark, "name">): string {
  return `${chain}.${sinceMs}.${steps}.${shiftMs}.clock`;
}

export function parseClockMark(name: string): ClockMark | undefined {
  const [, chain, sinceMs, steps, shiftMs] = NAME.exec(name) ?? [];
  return chain === undefined ? undefined : { name, chain, sinceMs: +sinceMs, steps: +steps, shiftMs: +shiftMs };
}

/**
 * Believes the clock that stood last: the reader's over the writers', a later writer's over an earlier one's, and each
 * writer's latest that does not run into what came after it. `times` are all that the chain has recorded.
 */
export function settleClock(marks: ClockMark[], times: number[], nowMs: number): ClockPart[] {
  const writers = Map.groupBy(marks.toSorted((a, b) => a.steps - b.steps), ({ sinceMs }) => sinceMs);
  // Before the first mark, the chain's clock is the wall clock.
  const starts = [...new Set([0, ...writers.keys()])].sort((a, b) => b - a);
  const latestFirst = times.toSorted((a, b) => b - a);
  const parts: ClockPart[] = [];
  let [index, nextMs] = [0, nowMs];
  for (const sinceMs of starts) {
    const endMs = latestFirst[index];
    while (latestFirst[index] >= sinceMs) index++;
    if (!(endMs >= sinceMs)) continue;
    const shifts = writers.get(sinceMs)?.map(({ shiftMs }) => shiftMs) ?? [0];
    const isLast = parts.length === 0;
    const fitting = shifts.findLast((shift) => endMs + shift <= nextMs + (isLast ? CLOCK_SKEW_MS : WRITERS_SKEW_MS));
    const shiftMs = fitting ?? (isLast ? shifts.at(-1)! : nextMs - endMs);
    parts.push({ sinceMs, shiftMs, stepped: shiftMs !== shifts[0], wrong: fitting === undefined });
    nextMs = Math.min(nextMs, sinceMs + shiftMs);
  }
  return parts.reverse();
}

export function wallTime(parts: ClockPart[], chainMs: number): number {
  return chainMs + ((parts.findLast(({ sinceMs }) => sinceMs <= chainMs) ?? parts[0])?.shiftMs ?? 0);
}

/** A time at which nobody wrote falls just before the next writer's start. */
export function chainTime(parts: ClockPart[], wallMs: number): { chainMs: number; part?: ClockPart } {
  const index = Math.max(0, parts.findLastIndex(({ sinceMs, shiftMs }) => sinceMs + shiftMs <= wallMs));
  const part = parts.at(index);
  return { chainMs: Math.min(wallMs - (part?.shiftMs ?? 0), (parts.at(index + 1)?.sinceMs ?? Infinity) - 1), part };
}
