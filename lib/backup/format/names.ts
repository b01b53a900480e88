import { QuorateError } from "../../core/errors.ts";
import { quote } from "../../core/text.ts";

// Two of these, the time and the record's endings must fit in a file name of 255 bytes.
const MAX_PART_LENGTH = 100;
const DAY_MS = 86_400_000;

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

/**
 * The time at the end of a name, as k3s puts it there. Ten digits can as well be a date and an hour, or a build's
 * number. So they count only if k3s was making snapshots by then, and the file was not written before it.
 */
export function timeInName(name: string, modifiedMs: number): number | undefined {
  const ms = Number(/^[^.].*-(\d{10})(\.zip|\.gz)?(\.age)?$/s.exec(name)?.[1]) * 1000;
  return ms >= Date.UTC(2020, 0) && ms <= modifiedMs + DAY_MS ? ms : undefined;
}

/** The endings that people give to etcdctl's files. */
export function hasSnapshotEnding(name: string): boolean {
  return /\.(db|snap|snapshot)(\.zip|\.gz)?(\.age)?$/.test(name);
}

export function looksLikeSnapshot(name: string): boolean {
  return !name.startsWith(".") && (hasSnapshotEnding(name) || /.-\d{10}(\.zip|\.gz)?(\.age)?$/s.test(name));
}

export function recordName(snapshotName: string): string {
  return `.${snapshotName}.json`;
}
