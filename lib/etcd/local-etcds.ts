// Finds the etcds that run on this machine, in containers and inside k3s too. Only root sees those of other users.

import { join } from "node:path";

/** Its files, by paths that work from this process. */
export interface LocalEtcd {
  /** As that etcd names it. */
  dataDir: string;
  database: string;
  /** Absent where the log is in the data folder. */
  walDir?: string;
}

const DATABASE = /^\S+ \S+ \S+ \S+ \d+ +(\/.*\/member\/snap\/db)$/m;
const WAL_DIR = /\0(?:--?wal-dir[=\0]|ETCD_WAL_DIR=)([^\0]+)/;
/** In the path of a copy that we run for a moment. */
const OUR_OWN = "/.quorate-";

/** etcd locks its database, and maps it into memory. Few processes hold such a lock. */
export async function findLocalEtcds(): Promise<(LocalEtcd & { pid: number })[]> {
  const read = (path: string): Promise<string> => Deno.readTextFile(path).catch(() => "");
  const locks = (await read("/proc/locks")).matchAll(/^\d+: FLOCK +ADVISORY +WRITE +(\d+) /gm);
  const etcds: (LocalEtcd & { pid: number })[] = [];
  for (const pid of new Set(locks.map(([, pid]) => pid))) {
    const database = DATABASE.exec(await read(`/proc/${pid}/maps`))?.[1];
    if (!database || database.includes(OUR_OWN)) continue;
    const walDir = WAL_DIR.exec(`${await read(`/proc/${pid}/cmdline`)}\0${await read(`/proc/${pid}/environ`)}`)?.[1];
    const from = walDir?.startsWith("/") ? "root" : "cwd";
    etcds.push({
      pid: Number(pid),
      dataDir: join(database, "../../.."),
      database: `/proc/${pid}/root${database}`,
      walDir: walDir && `/proc/${pid}/${from}/${walDir}`,
    });
  }
  return etcds;
}
