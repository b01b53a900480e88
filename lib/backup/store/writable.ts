import { dirname } from "node:path";
import { QuorateError, systemReason } from "../../core/errors.ts";
import { quote } from "../../core/text.ts";
import { formatSize } from "../../core/units.ts";
import { mayWrite, statIfExists } from "../../sys/files.ts";
import { type DiskRoom, measureRoom } from "./reserve.ts";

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

export interface RoomOptions {
  /** It may use etcd's reserve, as a recovery does. Default: false. */
  usesReserve?: boolean;
  /** It is a backup on its way off this disk, which matters most when the disk fills, so it may use half. Default: false. */
  inTransit?: boolean;
}

export class NoRoom extends QuorateError {
  constructor(message: string) {
    super("failed", message, { details: { problem: "no-room" } });
  }
}

/** A file that cannot fit would fill the disk before it failed. */
export async function requireRoom(folder: string, bytes: number, options: RoomOptions = {}): Promise<void> {
  requireFit(folder, bytes, await roomFor(folder, options));
}

/** Only on etcd's disks. Elsewhere the write itself is the better judge: a file system may compress. */
export async function requireReserve(folder: string, bytes: number, options: RoomOptions = {}): Promise<void> {
  const room = options.usesReserve ? undefined : await roomFor(folder, options);
  if (room?.reserveBytes) requireFit(folder, bytes, room);
}

async function roomFor(folder: string, { usesReserve, inTransit }: RoomOptions): Promise<DiskRoom> {
  const { freeBytes, reserveBytes } = await measureRoom(folder);
  return { freeBytes, reserveBytes: usesReserve ? 0 : inTransit ? reserveBytes / 2 : reserveBytes };
}

function requireFit(folder: string, bytes: number, { freeBytes, reserveBytes }: DiskRoom): void {
  if (freeBytes - reserveBytes >= bytes) return;
  const reserve = reserveBytes > 0 ? `, but ${formatSize(reserveBytes)} must stay free for etcd` : "";
  throw new NoRoom(
    `cannot write to ${quote(folder)}: not enough space: it needs ${formatSize(bytes)}, and ${
      formatSize(freeBytes)
    } is free${reserve}; free some space there, or use another disk`,
  );
}
