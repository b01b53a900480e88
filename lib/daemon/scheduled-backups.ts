import { reconcile, type ReconcileOptions } from "../backup/save/catalog.ts";
import type { Store } from "../backup/store/store.ts";
import { Cluster } from "../cluster/cluster.ts";
import type { Endpoint } from "../core/endpoint.ts";
import { isKind } from "../core/errors.ts";
import type { Access } from "../discovery/access.ts";
import type { Reporting } from "../sys/log.ts";
import { runSchedule, type Schedule } from "./schedule.ts";

export interface BackupJob {
  access(): Promise<Access>;
  openStore(create: boolean): Promise<Store>;
  /** Says whether the snapshot got into the catalog. */
  save(cluster: Cluster, store: Store): Promise<boolean>;
}

/** Saves on the schedule, and keeps the catalog true, until the signal aborts. */
export async function runScheduledBackups(
  schedule: Schedule,
  job: BackupJob,
  options: Reporting & ReconcileOptions,
): Promise<void> {
  const { signal, log, progress } = options;
  // A mistake in the flags should stop the service now, not fail each save from tonight on.
  (await job.openStore(true))[Symbol.dispose]();
  await job.access().catch((error) => isKind(error, "usage") ? Promise.reject(error) : undefined);
  let remembered: Endpoint[] = [];
  // Each job starts afresh, since certificates and keys are renewed, and a restore changes the cluster's ID.
  const afresh = async <T>(work: (cluster: Cluster, store: Store) => Promise<T>, create: boolean): Promise<T> => {
    using store = await job.openStore(create);
    using cluster = new Cluster(await job.access(), { signal, log, remembered });
    try {
      return await work(cluster, store);
    } finally {
      remembered = cluster.remembered;
      progress.clear();
    }
  };
  const jobs = {
    save: () => afresh(job.save, true),
    // A folder whose mount is gone must not be made again, and then taken for an empty one.
    reconcile: async () => void await afresh((cluster, store) => reconcile(cluster, store, options), false),
  };
  await runSchedule(schedule, jobs, log, signal);
}
