import { basename, dirname } from "node:path";
import { QuorateError } from "../../core/errors.ts";
import { quote } from "../../core/text.ts";
import type { Reporting } from "../../sys/log.ts";
import { quoteWithoutKeys } from "../format/names.ts";
import { FolderStore } from "./folder-store.ts";
import type { S3Flags } from "./s3-settings.ts";
import type { Store } from "./store.ts";

const MAX_PREFIX_BYTES = 750;

export type Location = { folder: string } | { bucket: string; prefix: string };

/** A folder, or `s3://bucket/prefix`. k3s lists local snapshots as `file://` and a path. */
export function parseLocation(text: string): Location {
  const bad = (why: string): QuorateError =>
    new QuorateError("usage", `${quoteWithoutKeys(text)} is not a location: ${why}`);
  const [, scheme, rest] = /^\s*([a-z][a-z\d+.-]*):\/\/(.*)$/is.exec(text) ?? [];
  if (text.trim() === "" || text.includes("\0")) throw bad("give a folder or s3://bucket/prefix");
  if (scheme === undefined) {
    if (/^s3:/i.test(text)) throw bad("write s3://bucket/prefix");
    return { folder: text };
  }
  if (scheme.toLowerCase() === "file" && rest.startsWith("/")) return { folder: rest };
  if (scheme.toLowerCase() !== "s3") throw bad("give a folder or s3://bucket/prefix; a server goes in --s3-endpoint");
  const [bucket, ...parts] = rest.trim().split("/");
  if (!/^[A-Za-z\d][\w.-]{1,254}$/.test(bucket)) {
    throw bad("write s3://bucket/prefix, with the server in --s3-endpoint and the keys in the AWS_* variables");
  }
  // A URL cannot carry such a key: the parser would resolve it to another.
  if (parts.some((part) => part === "." || part === "..")) throw bad('a prefix has no "." or ".." parts');
  const prefix = parts.filter((part) => part !== "").join("/").toWellFormed();
  if (new TextEncoder().encode(prefix).length > MAX_PREFIX_BYTES) {
    throw bad(`a prefix has at most ${MAX_PREFIX_BYTES} bytes`);
  }
  return { bucket, prefix };
}

/** Splits one snapshot's path or URL. */
export function parsePlace(text: string): { location: Location; name: string } {
  const whole = parseLocation(text);
  if ("folder" in whole) return { location: { folder: dirname(whole.folder) }, name: basename(whole.folder) };
  if (whole.prefix === "" || text.endsWith("/")) {
    throw new QuorateError("usage", `${quote(text)} names no object; for the newest snapshot there, give --latest`);
  }
  const parts = whole.prefix.split("/");
  return { name: parts.pop()!, location: { bucket: whole.bucket, prefix: parts.join("/") } };
}

/** `create` makes a missing folder. */
export async function openStore(
  location: Location,
  options: Reporting & { s3Flags: S3Flags; env: Record<string, string>; create: boolean },
): Promise<Store> {
  if ("folder" in location) return await FolderStore.open(location.folder, options.create);
  const [{ loadS3Settings }, { S3Store }] = await Promise.all([import("./s3-settings.ts"), import("./s3-store.ts")]);
  return new S3Store(await loadS3Settings(location.bucket, options.s3Flags, options.env), location.prefix, options);
}
