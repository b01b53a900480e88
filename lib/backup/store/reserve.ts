// The room that stays free for etcd on its own file systems, whatever we write there.
import { statfs } from "node:fs/promises";
import { dirname, join } from "node:path";
import { formatSize } from "../../core/units.ts";
import { findLocalEtcds, type LocalEtcd } from "../../etcd/local-etcds.ts";
import { readWalOwner } from "../../etcd/wal.ts";

// A defragmentation copies the database, and so does a snapshot from the leader. Log files take 64 MB each.
const RESERVE = { databases: 2, bytes: 512e6 };
const SEARCH_EVERY_MS = 10_000;

export interface DiskRoom {
  /** Infinite where the file system reports no size, as some network ones do. */
  freeBytes: number;
  /** 0 where no etcd keeps files. */
  reserveBytes: number;
}

const declared = new Map<string, LocalEtcd>();
let running: { etcds: Promise<LocalEtcd[]>; foundAt: number } | undefined;

/** For an etcd that needs its room while it is down too. It holds for the whole process. */
export function keepReserveFor(dataDir: string): void {
  declared.set(dataDir, { dataDir, database: join(dataDir, "member/snap/db") });
}

/** This machine's etcds, as far as this process knows them. One may be listed twice. */
async function guardedEtcds(): Promise<LocalEtcd[]> {
  if (!running || performance.now() - running.foundAt > SEARCH_EVERY_MS) {
    running = { etcds: findLocalEtcds(), foundAt: performance.now() };
  }
  return [...declared.values(), ...await running.etcds];
}

/** The etcds with files on that path's file system, and the size of each database there. */
async function etcdsBeside(path: string): Promise<{ folder: string; bytes: number }[]> {
  const stat = (each?: string): Promise<Deno.FileInfo | undefined> | undefined =>
    each === undefined ? undefined : Deno.stat(each).catch(() => undefined);
  const here = await stat(path);
  const found = new Map<string, { folder: string; bytes: number }>();
  for (const etcd of await guardedEtcds()) {
    const [database, wal] = [await stat(etcd.database), await stat(etcd.walDir)];
    if (!here || !database) continue;
    // On overlayfs, a file and its folder have different devices.
    const isHere = [database, await stat(dirname(etcd.database))].some((each) => each?.dev === here.dev);
    if (!isHere && wal?.dev !== here.dev) continue;
    const bytes = isHere ? database.size : 0;
    found.set(`${database.dev} ${database.ino}`, { folder: dirname(etcd.database), bytes });
  }
  return [...found.values()];
}

export async function measureRoom(path: string): Promise<DiskRoom> {
  const etcds = await etcdsBeside(path);
  const disk = await statfs(path).catch(() => undefined);
  const databaseBytes = etcds.reduce((sum, { bytes }) => sum + bytes, 0);
  return {
    freeBytes: disk?.blocks ? disk.bavail * disk.bsize : Infinity,
    reserveBytes: etcds.length > 0 ? RESERVE.databases * databaseBytes + RESERVE.bytes : 0,
  };
}

/**
 * A file in transit shares this lock, and a measurement that may cost backups takes it alone, so that nothing gives way
 * to a file that is gone in a moment. It is on the folders of the databases, which every process finds by itself.
 */
export async function lockReserve(path: string, purpose: "transit" | "measure"): Promise<Disposable | undefined> {
  using held = new DisposableStack();
  for (const etcd of await etcdsBeside(path)) {
    const folder = held.use(await Deno.open(etcd.folder).catch(() => undefined));
    if (await folder?.tryLock(purpose === "measure").catch(() => true) === false) return undefined;
  }
  return held.move();
}

/** One for each file system with files of the node's own etcd or of that cluster's, named by a folder on it. */
export async function etcdDisks(clusterId: string | undefined): Promise<(DiskRoom & { folder: string })[]> {
  const disks = new Map<number, DiskRoom & { folder: string }>();
  for (const etcd of await guardedEtcds()) {
    const { dataDir, database, walDir } = etcd;
    if (declared.get(dataDir) !== etcd && !await isMemberOf(etcd, clusterId)) continue;
    for (const [path, folder] of [[database, dataDir], ...walDir ? [[walDir, `the log of ${dataDir}`]] : []]) {
      const dev = (await Deno.stat(path).catch(() => undefined))?.dev;
      if (dev !== undefined && !disks.has(dev)) disks.set(dev, { folder, ...await measureRoom(path) });
    }
  }
  return [...disks.values()].filter(({ freeBytes }) => freeBytes < Infinity);
}

async function isMemberOf({ database, walDir }: LocalEtcd, clusterId: string | undefined): Promise<boolean> {
  const owner = await readWalOwner(walDir ?? join(database, "../../wal")).catch(() => undefined);
  return owner !== undefined && owner.clusterId === clusterId;
}

export function describeShortage({ freeBytes, reserveBytes }: DiskRoom): string | undefined {
  if (freeBytes >= reserveBytes) return undefined;
  return `etcd's disk has ${formatSize(freeBytes)} free, and etcd should have ${formatSize(reserveBytes)}`;
}

/** What may still be written there. It is negative once etcd is short of its reserve. */
export async function spareBytes(path: string): Promise<number> {
  const { freeBytes, reserveBytes } = await measureRoom(path);
  return freeBytes - reserveBytes;
}
