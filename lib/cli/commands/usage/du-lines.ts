// How `du` looks.
import { storedBytes } from "../../../core/prefix.ts";
import { plural, printable } from "../../../core/text.ts";
import { formatSize } from "../../../core/units.ts";
import type { SpaceTotals } from "../../../inspect/space/space-tally.ts";
import { rankedTable } from "./columns.ts";
import type { Measured } from "../../../workflows/measure-space.ts";
import { shownName } from "./shared.ts";

const BAR_WIDTH = 12;
const [LIVE, HISTORY] = ["█", "░"];

type Row = { name: string; count: number; liveBytes: number; historyBytes: number };

/** With a finite `width`, which is a terminal's, each prefix has a bar. The keys need the room for their names. */
export function duReport(totals: SpaceTotals, measured: Measured, width: number): string[] {
  const prefixes = totals.prefixes.map((size) => ({ ...size, name: size.prefix, count: size.keys }));
  const keys = totals.largestKeys.map((size) => ({ ...size, name: size.key, count: size.changes }));
  const table = (countTitle: string, title: string, rows: Row[], bars: boolean): string[] =>
    rows.length === 0 ? [] : [
      "",
      ...rankedTable(
        [
          { title: bars ? `${LIVE} LIVE` : "LIVE", figure: true, width: 6 },
          { title: bars ? `${HISTORY} HISTORY` : "HISTORY", figure: true, width: 9 },
          { title: countTitle, figure: true, width: 7 },
          ...(bars ? [{ title: "", width: BAR_WIDTH }] : []),
          { title },
        ],
        rows.map((row) => [
          formatSize(row.liveBytes),
          measured.history === "unknown" ? "-" : formatSize(row.historyBytes),
          String(row.count),
          ...(bars ? [bar(row, storedBytes(prefixes[0]))] : []),
          shownName(row.name),
        ]),
        width,
      ),
    ];
  return [
    ...databaseLine(measured),
    dataLine(totals, measured),
    ...table("KEYS", "PREFIX", prefixes, Number.isFinite(width)),
    ...table("CHANGES", "KEY", keys, false),
  ];
}

function bar(row: Row, fullBytes: number): string {
  const cells = (bytes: number): number => Math.round(BAR_WIDTH * bytes / fullBytes);
  return LIVE.repeat(cells(row.liveBytes)).padEnd(cells(storedBytes(row)), HISTORY);
}

function databaseLine({ member, dbSizeBytes, freeBytes, quotaBytes }: Measured): string[] {
  if (dbSizeBytes === null) return [];
  const parts = [
    formatSize(dbSizeBytes),
    ...(quotaBytes ? [`${Math.round(100 * dbSizeBytes / quotaBytes)}% of its ${formatSize(quotaBytes)} quota`] : []),
    ...(freeBytes === null ? [] : [`with ${formatSize(freeBytes)} in free pages`]),
  ];
  return [`${member ? `${printable(member)}'s` : "the"} database has ${parts.join(", ")}`];
}

function dataLine({ keys, liveBytes, historyBytes }: SpaceTotals, { revision, history }: Measured): string {
  const past = history === "unknown"
    ? ""
    : `, and ${history === "estimated" ? "about " : ""}${formatSize(historyBytes)} of history`;
  return `revision ${revision} has ${formatSize(liveBytes)} in ${plural(keys, "key")}${past}`;
}
