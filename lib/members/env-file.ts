import { Buffer } from "node:buffer";
import { access, constants } from "node:fs/promises";
import { dirname } from "node:path";
import { QuorateError, systemReason } from "../core/errors.ts";
import { quote } from "../core/text.ts";
import { readInput, statIfExists, writeAtomic } from "../sys/files.ts";
import type { Assignments } from "./assignments.ts";
import { mergeAssignments } from "./env-text.ts";

export interface EnvFileUpdate {
  changed: boolean;
  write(): Promise<void>;
}

/** Works out the file's new content, and fails now if it could not be written. A link is followed. */
export async function prepareEnvFile(path: string, assignments: Assignments): Promise<EnvFileUpdate> {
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
  if (Buffer.compare(before, content) === 0) return { changed: false, write: () => Promise.resolve() };

  const folder = dirname(target);
  if (!(await statIfExists(folder))?.isDirectory) throw unusable("its folder does not exist; create it first");
  await access(folder, constants.W_OK).catch((cause) => Promise.reject(unusable("its folder is not writable", cause)));
  const keep = info ? { mode: info.mode! & 0o7777, owner: { uid: info.uid, gid: info.gid } } : { mode: 0o644 };
  const write = (): Promise<void> =>
    writeAtomic(target, content, keep).catch((cause) => {
      throw new QuorateError("failed", `cannot write ${quote(path)}: ${systemReason(cause)}`, { cause });
    });
  return { changed: true, write };
}
