import { Buffer } from "node:buffer";
import { dirname } from "node:path";
import { QuorateError, systemReason } from "../core/errors.ts";
import { quote } from "../core/text.ts";
import { mayWrite, readInput, statIfExists, writeAtomic } from "../sys/files.ts";
import { assignmentLine, type Assignments } from "./newcomer.ts";

const BOM = "\xef\xbb\xbf";
const ASSIGNMENT = /[ \t]*(export[ \t]+)?([A-Za-z_]\w*)[ \t]*=[ \t]*/y;
// JSON's brace, YAML's or PEM's dashes, or a YAML key.
const OTHER_FORMAT = /^(\xef\xbb\xbf)?[ \t]*(\{\s*("|$)|---|"?[\w.-]+"?:(\s|$))/;
const HEADING = /^(\xef\xbb\xbf)?\s*\[[\w.-]+\]\s*$/;
const COMMENT_OR_BLANK = /^(\xef\xbb\xbf)?\s*([#;]|$)/;
const NEEDS_NO_QUOTES = /^[\w@%+=:,./[\]-]+$/;
const LINE = /[^\r\n]*(?:\r\n?|\n|$)/y;

type Write = () => Promise<void>;

/** Gives the write, unless the file is up to date, and fails now if that could not be done. A link is followed. */
export async function prepareEnvFile(path: string, assignments: Assignments): Promise<Write | undefined> {
  const unusable = (why: string, cause?: unknown): QuorateError =>
    new QuorateError("usage", `cannot update the environment file ${quote(path)}: ${why}`, { cause });
  const info = await statIfExists(path).catch((cause) => Promise.reject(unusable(systemReason(cause), cause)));
  if (info ? !info.isFile : path.endsWith("/")) throw unusable("it is not a regular file");
  if (!info && await Deno.lstat(path).catch(() => undefined)) throw unusable("it is a link to nothing");
  const target = info ? await Deno.realPath(path) : path;
  const before = info ? await readInput(target, "the environment file") : new Uint8Array();
  let content: Uint8Array;
  try {
    content = mergeAssignments(before, assignments);
  } catch (cause) {
    throw cause instanceof QuorateError ? unusable(cause.message, cause) : cause;
  }
  if (Buffer.compare(before, content) === 0) return undefined;

  const folder = dirname(target);
  if (!(await statIfExists(folder))?.isDirectory) throw unusable("its folder does not exist; create it first");
  if (!await mayWrite(folder)) throw unusable("its folder is not writable");
  const keep = info ? { mode: info.mode! & 0o7777, owner: { uid: info.uid, gid: info.gid } } : { mode: 0o644 };
  return () =>
    writeAtomic(target, content, keep).catch((cause) => {
      throw new QuorateError("failed", `cannot write ${quote(path)}: ${systemReason(cause)}`, { cause });
    });
}

/** An assignment with all its lines, or any other single line. */
interface Statement {
  text: string;
  key?: string;
  exported?: boolean;
  /** Absent for an empty value. */
  quoted?: boolean;
  /** A comment after a quoted value. */
  comment?: string;
  /** A second command on the line, which a rewrite would lose. */
  crowded?: boolean;
}

/** Sets these keys in an environment file. Every other byte stays, whatever its encoding. */
export function mergeAssignments(content: Uint8Array, assignments: Assignments): Uint8Array {
  const text = Buffer.from(content).toString("latin1");
  if (text.includes("\0")) throw new QuorateError("usage", "it is UTF-16 or not text; save it as UTF-8");
  const statements = [...statementsOf(text)];
  if (isOtherFormat(statements)) {
    const remedy = "leave out --env-file, and set the printed values there yourself";
    throw new QuorateError(
      "usage",
      `it is of another format, such as YAML or a unit file, and not lines of NAME=value; ${remedy}`,
    );
  }
  // Docker takes quotes as part of the value, so a file that does without them gets none.
  const withQuotes = statements.filter(({ quoted }) => quoted);
  const bare = text !== "" && withQuotes.every(({ key }) => Object.hasOwn(assignments, key!)) &&
    (withQuotes.length === 0 || statements.some(({ quoted }) => quoted === false));
  const line = (key: string): string => {
    const value = assignments[key];
    return bare && NEEDS_NO_QUOTES.test(value)
      ? `${key}=${value}`
      : Buffer.from(assignmentLine(key, value)).toString("latin1");
  };
  const missing = new Set(Object.keys(assignments));
  const parts: string[] = [];
  // Only a line feed ends a line for a shell, and a final backslash would join ours to the one before.
  const append = (ours: string): void => {
    const before = parts.at(-1) ?? "\n";
    parts.push(`${before.endsWith("\n") ? "" : "\n"}${/\\(\r\n?|\n)?$/.test(before) ? "\n" : ""}${ours}\n`);
  };
  for (const { text: original, key, exported, comment = "", crowded } of statements) {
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

function isOtherFormat(statements: Statement[]): boolean {
  const keys = statements.flatMap(({ key }) => key ?? []);
  // systemd passes over a heading, and some of etcd's own files have them.
  const isEtcds = keys.some((key) => key.startsWith("ETCD_"));
  return statements.some(({ key, text }) =>
    key === undefined && !COMMENT_OR_BLANK.test(text) &&
    (keys.length === 0 || OTHER_FORMAT.test(text) || (HEADING.test(text) && !isEtcds))
  );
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
    const valueAt = ASSIGNMENT.lastIndex;
    const afterQuotes = skipQuoted(text, valueAt, match[2]);
    end = endOfValue(text, afterQuotes);
    const [unquoted, comment] = text.slice(afterQuotes, end).split(/[ \t](?=#)(.*)/);
    const crowded = /[ \t;]\w+=|;|&&/.test(unquoted);
    const quoted = afterQuotes > valueAt || (unquoted.trim() === "" ? undefined : false);
    yield { text: text.slice(start, end), key: match[2], exported: match[1] !== undefined, quoted, comment, crowded };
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
