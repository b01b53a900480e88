// How `top` looks, as a report and as a screen.
import { printable } from "../../../core/text.ts";
import { formatDuration, formatSize } from "../../../core/units.ts";
import { startWithin, widthOf } from "../../../core/width.ts";
import type { MemberLoad } from "../../../inspect/load/member-loads.ts";
import type { LoadReading } from "../../../inspect/load/meter.ts";
import type { NamedLoad } from "../../../inspect/load/write-tally.ts";
import type { ScreenSize } from "../../../sys/screen.ts";
import { layOutTable } from "../../output.ts";
import { rankedTable, shortened } from "./columns.ts";
import { shownName } from "./shared.ts";

const QUIT = "q quits";

export function topReport(reading: LoadReading, width: number): string[] {
  const { prefixes, keys, members } = reading;
  return [
    headline(reading),
    "",
    ...memberTable(members),
    ...(reading.writes === 0 ? [] : loadTables(reading, prefixes, keys, width)),
  ];
}

/** The members get at most a third of the rows, and the prefixes at most half of the rest. */
export function topScreen(reading: LoadReading, { columns, rows }: ScreenSize): string[] {
  const title = headline(reading);
  const head = [
    title.length + QUIT.length + 2 <= columns ? title.padEnd(columns - QUIT.length) + QUIT : title,
    reading.problem ? printable(`writes may be missing: ${reading.problem}`) : "",
    ...memberTable(reading.members).slice(0, Math.floor(rows / 3)),
  ];
  // Each table has a blank line and a heading.
  const room = Math.max(0, rows - head.length - 4);
  const prefixes = reading.prefixes.slice(0, Math.max(Math.floor(room / 2), room - reading.keys.length));
  const tables = loadTables(reading, prefixes, reading.keys.slice(0, room - prefixes.length), columns);
  return [...head, ...tables].slice(0, rows).map((line) => startWithin(line, columns));
}

function headline({ writes, bytes, seconds }: LoadReading): string {
  const span = formatDuration(seconds < 1 ? seconds * 1000 : Math.round(seconds * 10) * 100);
  return `${rate(writes / seconds)} writes and ${formatSize(bytes / seconds)} a second, over ${span}`;
}

function rate(perSecond: number): string {
  return perSecond.toFixed(perSecond > 0 && perSecond < 9.95 ? 1 : 0);
}

function memberTable(members: MemberLoad[]): string[] {
  const time = (ms: number | null): string => ms === null ? "-" : ms < 9.95 ? `${ms.toFixed(1)}ms` : formatDuration(ms);
  const rows = members.map((member) => [
    shortened(printable(member.name || member.id), 24),
    member.role,
    member.role === "learner" ? "-" : member.up ? "yes" : "no",
    member.lag ?? "-",
    time(member.syncMs),
    time(member.commitMs),
    time(member.peerRoundTripMs),
  ]);
  return layOutTable(["NAME", "ROLE", "UP", "LAG", "SYNC", "COMMIT", "ROUND TRIP"], rows, Infinity);
}

function loadTables({ seconds }: LoadReading, prefixes: NamedLoad[], keys: NamedLoad[], width: number): string[] {
  const writerOf = ({ writer }: NamedLoad): string => shortened(printable(writer ?? "-"), Math.floor(width / 4));
  const writerWidth = Math.max(0, ...[...prefixes, ...keys].map((load) => widthOf(writerOf(load))));
  const table = (title: string, loads: NamedLoad[]): string[] =>
    rankedTable(
      [
        { title: "WRITES/S", figure: true },
        { title: "BYTES/S", figure: true },
        { title: "WRITER", width: writerWidth },
        { title },
      ],
      loads.map((load) => [
        rate(load.writes / seconds),
        formatSize(load.bytes / seconds),
        writerOf(load),
        shownName(load.name),
      ]),
      width,
    );
  return ["", ...table("PREFIX", prefixes), "", ...table("KEY", keys)];
}
