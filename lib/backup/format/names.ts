import { QuorateError } from "../../core/errors.ts";
import { quote } from "../../core/text.ts";

// Two of these, the time and the record's endings must fit in a file name of 255 bytes.
const MAX_PART_LENGTH = 100;

/** A base name or a node's name, which become part of a file's name and of an S3 key. */
export function parseNamePart(text: string): string {
  if (/^[A-Za-z0-9][\w.-]*$/.test(text) && text.length <= MAX_PART_LENGTH) return text;
  throw new QuorateError(
    "usage",
    `${quote(text)} cannot be part of a snapshot's name; ` +
      `use up to ${MAX_PART_LENGTH} letters, digits, ".", "_" and "-", starting with a letter or digit`,
  );
}

/** A URL that was refused. A secret key may hold a slash, and a presigned URL has its signature in the query. */
export function quoteWithoutKeys(url: string): string {
  return quote(url.replace(/^(\s*[a-z\d+.-]+:\/+)?.*@/is, "$1…@").replace(/\?.+/s, "?…"));
}

/** k3s's spelling. A compressed snapshot has `.zip` after it, and its one entry has this name. */
export function snapshotStem(base: string, node: string, timeMs: number): string {
  return `${base}-${node}-${Math.floor(timeMs / 1000)}`;
}

/** The time in a name of k3s's form. */
export function timeInName(name: string): number | undefined {
  const seconds = /^[^.].*-(\d{10})(\.zip)?$/s.exec(name)?.[1];
  return seconds === undefined ? undefined : Number(seconds) * 1000;
}

/** Names of k3s's form, and the endings that people give to etcdctl's files. */
export function looksLikeSnapshot(name: string): boolean {
  return timeInName(name) !== undefined || /^[^.].*\.(db|snap|snapshot)(\.zip)?$/s.test(name);
}

export function recordName(snapshotName: string): string {
  return `.${snapshotName}.json`;
}
