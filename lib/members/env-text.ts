import { Buffer } from "node:buffer";
import { QuorateError } from "../core/errors.ts";
import { assignmentLine, type Assignments } from "./assignments.ts";

const BOM = "\xef\xbb\xbf";
const ASSIGNMENT = /[ \t]*(export[ \t]+)?([A-Za-z_]\w*)[ \t]*=[ \t]*/y;
const LINE = /[^\r\n]*(?:\r\n?|\n|$)/y;

/** An assignment with all its lines, or any other single line. */
interface Statement {
  text: string;
  key?: string;
  exported?: boolean;
  /** A comment after a quoted value. */
  comment?: string;
  /** A second command on the line, which a rewrite would lose. */
  crowded?: boolean;
}

/** Sets these keys in an environment file. Every other byte stays, whatever its encoding. */
export function mergeAssignments(content: Uint8Array, assignments: Assignments): Uint8Array {
  const text = Buffer.from(content).toString("latin1");
  if (text.includes("\0")) throw new QuorateError("usage", "it is UTF-16 or not text; save it as UTF-8");
  const line = (key: string): string => Buffer.from(assignmentLine(key, assignments[key])).toString("latin1");
  const missing = new Set(Object.keys(assignments));
  const parts: string[] = [];
  // Only a line feed ends a line for a shell, and a final backslash would join ours to the one before.
  const append = (ours: string): void => {
    const before = parts.at(-1) ?? "\n";
    parts.push(`${before.endsWith("\n") ? "" : "\n"}${/\\(\r\n?|\n)?$/.test(before) ? "\n" : ""}${ours}\n`);
  };
  for (const { text: original, key, exported, comment = "", crowded } of statementsOf(text)) {
    if (key === undefined || !Object.hasOwn(assignments, key)) parts.push(original);
    else if (crowded) throw new QuorateError("usage", `${key} shares its line with more; give it a line of its own`);
    else if (missing.delete(key)) {
      // systemd would read a comment on the same line as part of the value.
      if (comment) append(comment);
      append(`${exported ? "export " : ""}${line(key)}`);
    }
  }
  for (const key of missing) append(line(key));
  return Buffer.from(parts.join(""), "latin1");
}

function* statementsOf(text: string): Generator<Statement> {
  for (let start = 0, end = 0; start < text.length; start = end) {
    ASSIGNMENT.lastIndex = start === 0 && text.startsWith(BOM) ? BOM.length : start;
    const match = ASSIGNMENT.exec(text);
    if (!match) {
      end = endOfLine(text, start);
      yield { text: text.slice(start, end) };
      continue;
    }
    const afterQuotes = skipQuoted(text, ASSIGNMENT.lastIndex, match[2]);
    end = endOfValue(text, afterQuotes);
    const [unquoted, comment] = text.slice(afterQuotes, end).split(/[ \t](?=#)(.*)/);
    const crowded = /[ \t;]\w+=|;|&&/.test(unquoted);
    yield { text: text.slice(start, end), key: match[2], exported: match[1] !== undefined, comment, crowded };
  }
}

function endOfLine(text: string, from: number): number {
  LINE.lastIndex = from;
  return from + LINE.exec(text)![0].length;
}

/** As for systemd, a quote opens only at the start of a value, or straight after another. */
function skipQuoted(text: string, from: number, key: string): number {
  let at = from;
  while (text[at] === '"' || text[at] === "'") {
    const mark = text[at++];
    while (at < text.length && text[at] !== mark) at += mark === '"' && text[at] === "\\" ? 2 : 1;
    if (at++ >= text.length) {
      const number = text.slice(0, from).split(/\r\n?|\n/).length;
      throw new QuorateError("usage", `the quote after ${key.slice(0, 80)}= on line ${number} is never closed`);
    }
  }
  return at;
}

function endOfValue(text: string, from: number): number {
  let at = from;
  while (at < text.length && text[at] !== "\n" && text[at] !== "\r") {
    if (text[at] === "#" && /[ \t]/.test(text[at - 1])) break;
    at += text[at] !== "\\" ? 1 : text.startsWith("\r\n", at + 1) ? 3 : 2;
  }
  return endOfLine(text, Math.min(at, text.length));
}
