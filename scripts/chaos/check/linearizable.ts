// Linearizability of registers whose writes are all distinct, by Gibbons and Korach's zones ("Testing shared memories").
//
// A write and the reads of its value form a group that must be contiguous in any linear order. Group A must come
// before B when one of A's operations ended before one of B's began. An order exists unless two groups must each come
// before the other, so no search is needed, however many writes have an unknown outcome.
import { type Operation, seconds } from "../history.ts";

interface Group {
  value: string | null;
  writeStart: number;
  firstEnd: number;
  lastStart: number;
}

export function checkLinearizable(operations: Operation[]): string[] {
  return [...Map.groupBy(operations, ({ key }) => key)].flatMap(([key, ofKey]) =>
    checkRegister(ofKey).map((problem) => `${key}: ${problem}`)
  );
}

function checkRegister(operations: Operation[]): string[] {
  const absent: Group = { value: null, writeStart: -Infinity, firstEnd: -Infinity, lastStart: -Infinity };
  const groups = new Map<string | null, Group>([[null, absent]]);
  for (const { kind, value, start, end, unknown } of operations) {
    if (kind !== "write") continue;
    if (groups.has(value)) throw new Error(`The workload wrote ${value} twice, so its history cannot be checked`);
    groups.set(value, { value, writeStart: start, firstEnd: unknown ? Infinity : end, lastStart: start });
  }
  const problems: string[] = [];
  for (const { kind, value, start, end } of operations) {
    if (kind !== "read") continue;
    const group = groups.get(value);
    if (!group || end < group.writeStart) {
      problems.push(`a read that ended at ${seconds(end)} returned ${value}, which nobody had written`);
      continue;
    }
    group.firstEnd = Math.min(group.firstEnd, end);
    group.lastStart = Math.max(group.lastStart, start);
  }
  return [...problems, ...conflicts([...groups.values()])];
}

function conflicts(groups: Group[]): string[] {
  // An unknown write that nobody read may never have happened.
  const sorted = groups.filter(({ firstEnd }) => firstEnd < Infinity).sort((a, b) => a.firstEnd - b.firstEnd);
  /** At each index, the group up to there that was seen last. */
  const seenLast: Group[] = [];
  const problems: string[] = [];
  for (const [index, group] of sorted.entries()) {
    const rival = seenLast[countEndingBefore(sorted, index, group.lastStart) - 1];
    if (rival && group.firstEnd < rival.lastStart) {
      problems.push(
        `${rival.value ?? "no value"} was still seen at ${seconds(rival.lastStart)}, ` +
          `though ${group.value} had replaced it by ${seconds(group.firstEnd)}`,
      );
    }
    const previous = seenLast.at(-1);
    seenLast.push(previous && previous.lastStart > group.lastStart ? previous : group);
  }
  return problems;
}

function countEndingBefore(sorted: Group[], limit: number, time: number): number {
  let [low, high] = [0, limit];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (sorted[middle].firstEnd < time) low = middle + 1;
    else high = middle;
  }
  return low;
}
