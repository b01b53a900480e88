import { join } from "node:path";
import { requireRecipients } from "../backup/format/age.ts";
import { type Afresh, followJournal } from "../backup/journal/follow.ts";
import type { BackupOptions } from "../backup/save/backup.ts";
import { reconcile } from "../backup/save/catalog.ts";
import { giveWay } from "../backup/save/give-way.ts";
import { findByName } from "../backup/save/prune.ts";
import { inSeries } from "../backup/series.ts";
import type { BackupStatus } from "../backup/status.ts";
import { spareBytes } from "../backup/store/reserve.ts";
import { mountPointOf } from "../backup/store/folder-store.ts";
import type { Store } from "../backup/store/store.ts";
import { Cluster } from "../cluster/cluster.ts";
import type { Endpoint } from "../core/endpoint.ts";
import { isKind, messageOf, QuorateError } from "../core/errors.ts";
import { quote } from "../core/text.ts";
import type { Access } from "../discovery/access.ts";
import { sleepUnlessAborted } from "../sys/time.ts";
import { runSchedule, type Schedule, type ScheduledJobs } from "./schedule.ts";

export interface BackupJob {
  access(): Promise<Access>;
  openStore(create: boolean, signal: AbortSignal): Promise<Store>;
  /** Says whether the snapshot got into the catalog. */
  save(cluster: Cluster, store: Store): Promise<boolean>;
  /** A snapshot from before this time gets a successor at once, and so does the journal's. */
  outdatedAtMs?(): number;
}

export interface BackupPlan {
  /** Absent for a journal alone. */
  schedule?: Schedule;
  follow: boolean;
  flushEvery?: number;
}

/** A chain gets a new snapshot this often, if there is no schedule. */
const BASE_EVERY_MS = 12 * 3600_000;
const ROOM_EVERY_MS = 2000;
const SHORT_OF_ROOM_PAUSE_MS = 3000;

/** Saves on the schedule, keeps the catalog true, and follows into the journal, until the signal aborts. */
export async function runScheduledBackups(
  { schedule, follow, flushEvery }: BackupPlan,
  job: BackupJob,
  options: BackupOptions & { status: BackupStatus },
): Promise<void> {
  const { signal, log, progress } = options;
  await requireRecipients(options.encryptTo ?? []);
  // A mistake in the flags should stop the service now, not fail each save from tonight on.
  using first = await job.openStore(true, signal);
  let mount = first.s3 ? undefined : await mountPointOf(first.location);
  await job.access().catch((error) => isKind(error, "usage") ? Promise.reject(error) : undefined);
  let remembered: Endpoint[] = [];
  // Each job starts afresh, since certificates and keys are renewed, and a restore changes the cluster's ID.
  const afresh: Afresh = async (work, signal) => {
    // A folder whose mount has gone must not be made again on the disk beneath, nor taken for an empty one.
    using store = await job.openStore(false, signal);
    if (mount !== undefined) mount = await requireMounted(store.location, mount);
    using cluster = new Cluster(await job.access(), { signal, log, remembered });
    try {
      return await work(cluster, store);
    } finally {
      remembered = cluster.remembered;
      progress.clear();
    }
  };
  const makeRoom = (cluster: Cluster, store: Store, wanted: number | "snapshot"): Promise<unknown> =>
    giveWay(cluster, store, wanted, { ...options, journal: follow ? "old" : undefined });
  const isOutdated = (savedMs: number): boolean => {
    const atMs = job.outdatedAtMs?.() ?? 0;
    return savedMs < atMs && atMs <= Date.now();
  };
  const jobs: ScheduledJobs = {
    isOutdated,
    save: () =>
      afresh(
        (cluster, store) => makeRoom(cluster, store, "snapshot").then(() => job.save(cluster, store)),
        signal,
      ),
    newestMs: () =>
      afresh(async (cluster, store) => {
        // Without a quorum, the save says what to do.
        const clusterId = (await cluster.openList()).clusterId;
        return inSeries(await findByName(store, options), { ...options, clusterId }, Date.now()).at(0)?.createdMs;
      }, signal),
    reconcile: async () => void await afresh((cluster, store) => reconcile(cluster, store, options), signal),
  };
  const keepReserve = async (): Promise<void> => {
    for (let pauseMs = 0; await sleepUnlessAborted(pauseMs + ROOM_EVERY_MS, signal);) {
      pauseMs = await spareBytes(first.location) >= 0 ? 0 : SHORT_OF_ROOM_PAUSE_MS;
      if (pauseMs === 0) continue;
      await afresh((cluster, store) => makeRoom(cluster, store, 0), signal)
        .catch((error) => log.debug(`no backup gives way: ${messageOf(error)}`));
    }
  };
  const baseSchedule: Schedule = (afterMs) =>
    isOutdated(afterMs) ? afterMs : schedule?.(afterMs) ?? afterMs + BASE_EVERY_MS;
  // The journal's last write comes after the signal, and is waited for.
  await Promise.allSettled([
    schedule && runSchedule(schedule, jobs, options),
    follow && followJournal(afresh, { ...options, flushEvery, schedule: baseSchedule }),
    !first.s3 && keepReserve(),
  ]);
  signal.throwIfAborted();
}

/** Gives the folder's mount point, which may have come later than the one that it had `before`. */
async function requireMounted(folder: string, before: string): Promise<string> {
  const now = await mountPointOf(folder);
  if (now === before || !before.startsWith(join(now, "/"))) return now;
  throw new QuorateError("failed", `${quote(before)} is no longer mounted; mount it, or restart this command`);
}
