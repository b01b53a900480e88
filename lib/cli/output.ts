import { QuorateError, systemReason } from "../core/errors.ts";
import { valueAt } from "../core/json.ts";
import { printable, printableJson } from "../core/text.ts";
import { formatSize } from "../core/units.ts";
import { padding, startWithin, widthOf } from "../core/width.ts";
import type { Progress } from "../sys/log.ts";
import { withGrace } from "../sys/time.ts";
import type { Host } from "./host.ts";

const COLOURS = { red: 31, green: 32, yellow: 33 } as const;
const PROGRESS_EVERY_MS = 100;
const BAR_WIDTH = 20;
const PIPE_BYTES = 32 * 1024;
export const LAST_LINES_MS = 2000;

/** Thrown by `write` and `flush` once the reader has gone, as with `| head`. It ends the command with exit 0. */
export class PipeClosed extends Error {}

/** The result on stdout; logs and progress on stderr. */
export class Output implements Progress {
  readonly #encoder = new TextEncoder();
  #progressAt = -Infinity;
  #progressShown = false;
  /** Whether anything has gone to stdout. */
  started = false;
  /** Whether the result says that something was changed. */
  reportsChange = false;
  #sent: Promise<void> = Promise.resolve();
  #bytes = 0;
  #failure?: Error;

  constructor(readonly host: Host, readonly json: boolean, readonly showsProgress: boolean) {}

  get isTerminal(): boolean {
    return this.host.stdout.isTerminal;
  }

  /** Prints `document` under `--json`, else the lines. The caller makes text from etcd `printable`. */
  result(document: unknown, lines: string | string[]): void {
    const text = this.json ? [printableJson(document)] : [lines].flat();
    this.reportsChange = valueAt(document, "changed") === true && valueAt(document, "dryRun") !== true;
    if (text.length > 0) this.#send(this.#encoder.encode(`${text.join("\n")}\n`));
  }

  /** For results that stream, or are bytes. It throws once an earlier write has failed. */
  write(data: string | Uint8Array): void {
    if (this.#failure) throw this.#failure;
    this.#send(typeof data === "string" ? this.#encoder.encode(data) : new Uint8Array(data));
  }

  /** Waits until the reader has taken all, or for a moment more once the signal has aborted. */
  async flush(signal: AbortSignal): Promise<void> {
    await withGrace(this.#sent, signal, LAST_LINES_MS);
    if (this.#failure) throw this.#failure;
  }

  #send(bytes: Uint8Array): void {
    const { stdout } = this.host;
    this.clear();
    this.started = true;
    // Written at once, it stays in order with the log. Only what a pipe may not hold has to leave us free meanwhile.
    const sent = stdout.isTerminal || (this.#bytes += bytes.length) <= PIPE_BYTES
      ? Promise.try(() => stdout.write(bytes))
      : this.#sent.then(() => stdout.writeInBackground(bytes));
    this.#sent = sent.catch((cause) => {
      this.#failure ??= cause instanceof Deno.errors.BrokenPipe
        ? new PipeClosed()
        : new QuorateError("failed", `cannot write to stdout: ${systemReason(cause)}`, { cause });
    });
  }

  /** A log that cannot be written must not stop the work. */
  writeLog(text: string): void {
    this.clear();
    this.#toStderr(text);
  }

  /** A pipe gets each row on one line, for grep and awk. */
  table(header: string[], rows: (string | number)[][]): string[] {
    return layOutTable(header, rows, this.isTerminal ? 80 : Infinity);
  }

  paint(colour: keyof typeof COLOURS, text: string): string {
    const { NO_COLOR, TERM } = this.host.env;
    return this.isTerminal && !NO_COLOR && TERM !== "dumb" ? `\x1b[${COLOURS[colour]}m${text}\x1b[0m` : text;
  }

  show(text: string, fraction?: number): void {
    if (!this.showsProgress || performance.now() - this.#progressAt < PROGRESS_EVERY_MS) return;
    this.#progressAt = performance.now();
    const filled = Math.round(Math.min(1, Math.max(0, fraction || 0)) * BAR_WIDTH);
    const bar = fraction === undefined ? "" : `[${"#".repeat(filled).padEnd(BAR_WIDTH)}] `;
    this.#toStderr(`\r\x1b[K${startWithin(bar + printable(text), 79)}`);
    this.#progressShown = true;
  }

  clear(): void {
    if (this.#progressShown) this.#toStderr("\r\x1b[K");
    this.#progressShown = false;
  }

  #toStderr(text: string): void {
    try {
      this.host.stderr.write(this.#encoder.encode(text));
    } catch { /* nowhere left to report it */ }
  }
}

/**
 * Lines with aligned columns, sorted by NAME unless they are ranked. Cells are made printable here. Columns that do not
 * fit `width` go under their row, each on a line with its heading.
 */
export function layOutTable(header: string[], rows: (string | number)[][], width: number): string[] {
  const cells = rows.map((row) => row.map((cell) => printable(String(cell))));
  const name = header.includes("RANK") ? -1 : header.indexOf("NAME");
  // Padded numbers put m2 before m10.
  const sortKey = (row: string[]): string => row[name].replace(/\d+/g, (digits) => digits.padStart(20, "0"));
  if (name >= 0) cells.sort((a, b) => +(sortKey(a) > sortKey(b)) - +(sortKey(a) < sortKey(b)));
  const widths = header.map((title, column) =>
    cells.reduce((most, row) => Math.max(most, widthOf(row[column])), title.length)
  );
  const line = (row: string[]): string =>
    widths.map((size, column) => row[column] + padding(row[column], size)).join("  ");
  while (widths.length > 1 && line(header).length > width) widths.pop();
  const below = (row: string[]): string[] =>
    row.flatMap((cell, column) =>
      column < widths.length || /^-?$/.test(cell) ? [] : `  ${header[column].toLowerCase()}: ${cell}`
    );
  return [line(header), ...cells.flatMap((row) => [line(row), ...below(row)])].map((text) => text.trimEnd());
}

export function sizeCell(bytes: number | null | undefined): string {
  return bytes === undefined || bytes === null ? "-" : formatSize(bytes);
}
