// Restores a backup into a private etcd, by the path that a real restore takes, and compares it with the cluster.
import { join } from "node:path";
import type { Cluster } from "../../cluster/cluster.ts";
import { isKind, messageOf } from "../../core/errors.ts";
import { etcdSaid } from "../../etcd/errors.ts";
import { oldestRevision, range, wasCompacted } from "../../etcd/kv.ts";
import { currentRevision, HEALTH_KEY } from "../../etcd/status.ts";
import { restore, type RestoreOptions } from "../restore/restore.ts";
import type { Store } from "../store/store.ts";
import type { Verified } from "../verify.ts";
import { compareKeys, compareLeases, compareUsers } from "./compare.ts";
import { DRILL_MEMBER, type PrivateEtcdOptions, startPrivateEtcd } from "./private-etcd.ts";

export interface DrillOptions
  extends
    PrivateEtcdOptions,
    Pick<RestoreOptions, "etcdutl" | "etcd" | "env" | "builtRecord" | "identityFile" | "clusterId"> {
  /** Opens the live cluster. */
  live(): Promise<Cluster>;
  /** Those whose TTL the restore has said that it guessed. */
  guessedLeases: string[];
}

export interface Drilled {
  snapshot: Verified;
  keys: number;
  /** When the restored etcd served, on the monotonic clock. */
  servedAt: number;
  /** What was equal to the live cluster's. Absent where nothing could be compared. */
  compared?: { leases: number; users: boolean };
}

export async function drill(store: Store, name: string, options: DrillOptions): Promise<Drilled> {
  const { folder, owner, signal, progress } = options;
  const { snapshot } = await restore(store, name, {
    ...options,
    initialCluster: [DRILL_MEMBER],
    dataDir: join(folder, "data"),
    tempDir: folder,
    owner: owner && `${owner.uid}:${owner.gid}`,
    skipHashCheck: false,
    dryRun: false,
    isDrill: true,
  });
  progress.show("starting etcd on the restored data");
  await using etcd = await startPrivateEtcd(options);
  const servedAt = performance.now();
  const { cluster } = etcd;
  // Leases may have begun to run out, but the bump's own revision has every key.
  const first = await cluster.call(async (client) =>
    oldestRevision(client, await currentRevision(client, signal), cluster.longCall)
  );
  const restored = { cluster, revision: first };
  const { revision, authVersion } = snapshot.contents!;
  progress.show("reading the restored keys");
  const live = await comparableCluster(snapshot, options);
  try {
    const { keys, leases } = await compareKeys(restored, live && { cluster: live, revision });
    if (!live) return { snapshot, keys, servedAt };
    const compared = {
      leases: await compareLeases(cluster, live, [...leases.difference(new Set(options.guessedLeases))]),
      users: await compareUsers(cluster, live, authVersion),
    };
    return { snapshot, keys, servedAt, compared };
  } catch (error) {
    if (!live || cluster.signal.aborted || !(isKind(error, "unavailable", "denied") || isOvertaken(error))) throw error;
    options.log.warn(`nothing is compared, since ${messageOf(error)}`);
    return { snapshot, keys: (await compareKeys(restored, undefined)).keys, servedAt };
  }
}

function isOvertaken(error: unknown): boolean {
  return wasCompacted(error) || wasCompacted((error as Error).cause);
}

/** Nothing, with the reason in the log, unless it is the backup's own cluster and still has that revision. */
async function comparableCluster({ record, contents }: Verified, options: DrillOptions): Promise<Cluster | undefined> {
  const giveUp = (why: string): undefined => void options.log.info(`nothing is compared, since ${why}`);
  if (!record) return giveUp("the snapshot has no record that names its cluster");
  try {
    const live = await options.live();
    if (live.id !== record.clusterId) {
      return giveUp(`the backup is of cluster ${record.clusterId}, and not of ${live.id}`);
    }
    await live.call((client) => range(client, { key: HEALTH_KEY, revision: contents!.revision }, live.longCall));
    return live;
  } catch (error) {
    options.signal.throwIfAborted();
    const gone = wasCompacted(error) || etcdSaid(error, "future revision");
    return giveUp(
      gone
        ? `the cluster does not have revision ${contents!.revision} any more`
        : `the cluster cannot be read: ${messageOf(error)}`,
    );
  }
}
