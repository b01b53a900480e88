import { printable } from "../../../core/text.ts";
import { endWithin, padding, startWithin, widthOf } from "../../../core/width.ts";

export interface Column {
  title: string;
  /** Figures are set to the right. */
  figure?: boolean;
  /** At least this, so that a live screen does not jump. */
  width?: number;
}

/** A line for each row, in the order given. The last column holds a name, which is shortened to fit. */
export function rankedTable(columns: Column[], rows: string[][], lineWidth: number): string[] {
  const cells = [columns.map(({ title }) => title), ...rows.map((row) => row.map(printable))];
  const widths = columns.map(({ width = 0 }, at) => Math.max(width, ...cells.map((row) => widthOf(row[at]))));
  return cells.map((row) => {
    const start = row.slice(0, -1).map((cell, at) =>
      `${columns[at].figure ? padding(cell, widths[at]) + cell : cell + padding(cell, widths[at])}  `
    ).join("");
    return start + shortened(row.at(-1)!, lineWidth - widthOf(start));
  });
}

/** Cuts out the middle: a key's start says what it is, and its end says which. */
export function shortened(text: string, width: number): string {
  if (widthOf(text) <= width) return text;
  const kept = Math.max(0, width - 1);
  const head = startWithin(text, Math.ceil(kept / 2));
  return `${head}…${endWithin(text, kept - widthOf(head))}`;
}
