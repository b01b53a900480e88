import { statfs } from "node:fs/promises";
import { dirname } from "node:path";
import { QuorateError, systemReason } from "../../core/errors.ts";
import { quote } from "../../core/text.ts";
import { formatSize } from "../../core/units.ts";
import { mayWrite, statIfExists } from "../../sys/files.ts";

export function cannotWrite(folder: string, cause: unknown): QuorateError {
  if (cause instanceof QuorateError) return cause;
  const reason = systemReason(cause);
  const remedy = /space|quota/.test(reason) ? "free some space there" : "check the folder and its permissions";
  return new QuorateError("failed", `cannot write to ${quote(folder)}: ${reason}; ${remedy}`, { cause });
}

/** Checks, without writing, that a folder can be written or made. Gives the nearest part of its path that exists. */
export async function requireWritable(folder: string): Promise<string> {
  try {
    let nearest = folder;
    while (!await statIfExists(nearest)) nearest = dirname(nearest);
    if (!(await Deno.stat(nearest)).isDirectory) throw new Error(`${quote(nearest)} is not a folder`);
    if (!await mayWrite(nearest)) throw new Error(`${quote(nearest)} is not writable`);
    return nearest;
  } catch (error) {
    throw cannotWrite(folder, error);
  }
}

/** A save that cannot fit would fill the disk before it failed, and that may be etcd's disk too. */
export async function requireRoom(folder: string, bytes: number): Promise<void> {
  const disk = await statfs(folder).catch(() => undefined);
  // Some network file systems report no size at all.
  const freeBytes = disk?.blocks ? disk.bavail * disk.bsize : Infinity;
  if (freeBytes >= bytes) return;
  throw cannotWrite(
    folder,
    `not enough space: the snapshot needs ${formatSize(bytes)}, and ${formatSize(freeBytes)} is free`,
  );
}
