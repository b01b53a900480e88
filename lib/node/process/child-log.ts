// Passes a child's log on. The child writes to a file in memory, so a node that is frozen or dead never blocks it.
import { stripVTControlCharacters } from "node:util";
import { textAt, tryParseJson } from "../../core/json.ts";
import { printable } from "../../core/text.ts";
import type { LogLevel } from "../../sys/log.ts";
import type { MemoryFile } from "../../sys/memory-file.ts";

export type PassOn = (line: string, level: LogLevel) => void;

/** Also the longest line. */
const CHUNK_BYTES = 128 * 1024;
const NEWLINE = 10;
const MAX_CAUSE_LENGTH = 300;
const FATAL =
  /^(flag provided|invalid (boolean )?value|panic:|fatal error:|FATA\[)|"level":"(fatal|panic)"|level=fatal/;

/** etcd writes JSON, and kine `WARN[…]` or `level=warning`. A crash or a usage text has no level. */
export function levelOfLine(line: string): LogLevel {
  const word = /^\{"level":"(\w+)"|^([A-Z]{4})\[|^time="[^"]*" level=(\w+)/.exec(line)?.slice(1).join("").toLowerCase();
  if (word === undefined) return FATAL.test(line) ? "error" : "info";
  if (word.startsWith("warn")) return "warn";
  return /^(debu|trac)/.test(word) ? "debug" : word === "info" ? "info" : "error";
}

export class ChildLog implements Disposable {
  /** The line that best says why the child has ended. */
  cause = "";
  #fatal = false;
  readonly #buffer = new Uint8Array(CHUNK_BYTES);

  /** `secrets` are taken out of the lines. */
  constructor(readonly file: MemoryFile, readonly passOn: PassOn, readonly secrets: string[]) {}

  /** Passes on one chunk of whole lines, or with `last` of anything. Says whether more may be waiting. */
  read(last: boolean = false): boolean {
    const bytes = this.file.peek(this.#buffer);
    const full = bytes.length === CHUNK_BYTES;
    const lines = bytes.lastIndexOf(NEWLINE) + 1;
    const length = (full ? lines : last ? bytes.length : lines) || (full ? bytes.length : 0);
    if (length === 0) return false;
    const text = new TextDecoder().decode(bytes.subarray(0, length)).replace(/^\0+/, "");
    for (const line of text.split("\n")) if (line.trim() !== "") this.#note(line);
    this.file.consume(length);
    return full;
  }

  #note(raw: string): void {
    const safe = this.secrets.reduce((text, secret) => text.replaceAll(secret, "…"), raw);
    // kine colours its log even into a file.
    const line = printable(stripVTControlCharacters(safe).trimEnd());
    const level = levelOfLine(line);
    this.passOn(`${line}\n`, level);
    // A usage text or a stack follows the line that gives the cause.
    if (this.#fatal) return;
    const isJson = line.startsWith("{");
    const entry = isJson && level !== "info" ? tryParseJson(line) : undefined;
    if (isJson && !entry) return;
    this.#fatal = FATAL.test(line);
    const words = entry ? [textAt(entry, "msg"), textAt(entry, "error")].filter(Boolean).join(": ") : line;
    this.cause = words.slice(0, MAX_CAUSE_LENGTH);
  }

  [Symbol.dispose](): void {
    this.file[Symbol.dispose]();
  }
}
