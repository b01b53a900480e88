import { dirname } from "node:path";
import { QuorateError, systemReason } from "../../core/errors.ts";
import { quote } from "../../core/text.ts";
import { formatSize } from "../../core/units.ts";
import { mayWrite, statIfExists } from "../../sys/files.ts";
import { sleep } from "../../sys/time.ts";
import { type DiskRoom, lockReserve, measureRoom } from "./reserve.ts";

// A measurement holds the reserve's lock for an instant.
const LOCK_TRIES = 20;
const LOCK_PAUSE_MS = 25;

/** This process's, with the device of each. */
const filesInTransit = new Map<{ size: number }, number>();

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

/** Makes a file known as one in transit, until the result is disposed. */
export async function beginTransit(folder: string, file: { size: number }): Promise<Disposable> {
  const known = new DisposableStack();
  for (let tries = 0; !known.use(await lockReserve(folder, "transit")) && tries < LOCK_TRIES; tries++) {
    await sleep(LOCK_PAUSE_MS);
  }
  filesInTransit.set(file, (await Deno.stat(folder)).dev);
  known.defer(() => void filesInTransit.delete(file));
  return known;
}

/** This process's own files in transit do not keep it from writing, or a look at the users would pause its journal. */
async function roomFor(folder: string, { usesReserve, inTransit }: RoomOptions): Promise<DiskRoom> {
  const files = [...filesInTransit];
  const { freeBytes, reserveBytes } = await measureRoom(folder);
  if (usesReserve || inTransit) return { freeBytes, reserveBytes: usesReserve ? 0 : reserveBytes / 2 };
  const here = [...new Map([...files, ...filesInTransit])];
  const dev = here.length > 0 ? (await statIfExists(folder))?.dev : undefined;
  const transitBytes = here.reduce((sum, [{ size }, its]) => its === dev ? sum + size : sum, 0);
  return { freeBytes, reserveBytes: Math.max(reserveBytes / 2, reserveBytes - transitBytes) };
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
