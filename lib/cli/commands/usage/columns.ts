import { printable } from "../../../core/text.ts";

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
  const widths = columns.map(({ width = 0 }, at) => Math.max(width, ...cells.map((row) => row[at].length)));
  return cells.map((row) => {
    const start = row.slice(0, -1).map((cell, at) =>
      `${columns[at].figure ? cell.padStart(widths[at]) : cell.padEnd(widths[at])}  `
    ).join("");
    return start + shortened(row.at(-1)!, lineWidth - start.length);
  });
}

/** Cuts out the middle: a key's start says what it is, and its end says which. */
export function shortened(text: string, width: number): string {
  const characters = [...text];
  if (characters.length <= width) return text;
  const kept = Math.max(0, width - 1);
  const head = Math.ceil(kept / 2);
  return [...characters.slice(0, head), "…", ...characters.slice(characters.length - (kept - head))].join("");
}
