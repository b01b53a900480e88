// The figures of `quorate metrics`, which a managed node's admin port has too.
import { CLOCK_SKEW_MS } from "../backup/journal/clock.ts";
import { CATALOG_PREFIX, readCatalog } from "../backup/save/catalog.ts";
import { etcdDisks } from "../backup/store/reserve.ts";
import type { Cluster } from "../cluster/cluster.ts";
import { assembleView, type ClusterView, membersUp } from "../cluster/view.ts";
import { isKind, messageOf, QuorateError } from "../core/errors.ts";
import { examine, type TimeLeft } from "../inspect/examine.ts";
import { certificateReadings, healthReadings, type Reading, reading, sizeReadings } from "../inspect/gauges.ts";
import { clientReadings, readIssuedClients } from "../inspect/issued-clients.ts";
import { findLostLinks } from "../inspect/lost-links.ts";
import type { Logger } from "../sys/log.ts";
import { scope } from "../sys/time.ts";

/** A source of endpoints that is down gets half of the time, and then the cluster counts as unreachable. */
export async function findAndReadMetrics(
  find: (signal: AbortSignal) => Promise<Cluster>,
  time: TimeLeft,
  log: Logger,
): Promise<Reading[]> {
  using limit = scope(time.signal, 0.5 * time.remainingMs, () => new QuorateError("unavailable", "it took too long"));
  const cluster = await find(limit.signal).catch((error) => {
    if (time.signal.aborted || !isKind(error, "unavailable")) throw error;
    log.warn(`no endpoints were found: ${messageOf(error)}`);
  });
  if (cluster) return await readClusterMetrics(cluster, time, log);
  return [...healthReadings(assembleView([], undefined)), ...await diskReadings(undefined)];
}

/** A cluster that is down has figures too. It throws only what `health` does. */
export async function readClusterMetrics(cluster: Cluster, time: TimeLeft, log: Logger): Promise<Reading[]> {
  const endsAt = performance.now() + 0.9 * time.remainingMs;
  const view = await examine(cluster, { signal: time.signal, remainingMs: 0.6 * time.remainingMs });
  using limit = scope(time.signal, endsAt - performance.now(), () => new Error("it took too long"));
  const { signal } = limit;
  const [lostLinks, ...parts] = await Promise.all([
    findLostLinks(view, cluster.access, { signal, remainingMs: endsAt - performance.now() }).catch(() => []),
    sizeReadings(view, cluster.access, signal),
    certificateReadings(view, cluster.access, { signal, log }),
    backupReadings(view, signal, log),
    issuedReadings(view, signal),
    diskReadings(view.clusterId),
  ]);
  time.signal.throwIfAborted();
  return [...healthReadings(view, lostLinks), ...parts.flat()];
}

/** A user who may not read our keys has no issued clients to hear of. */
async function issuedReadings(view: ClusterView, signal: AbortSignal): Promise<Reading[]> {
  const [member] = view.kine ? [] : membersUp(view);
  return clientReadings(member ? await readIssuedClients(member.client, signal).catch(() => []) : [], Date.now());
}

async function diskReadings(clusterId: string | undefined): Promise<Reading[]> {
  return (await etcdDisks(clusterId)).flatMap(({ folder, freeBytes, reserveBytes }) => [
    ...reading("quorate_disk_free_bytes", "Free space on a disk of this machine's etcd.", freeBytes, { folder }),
    ...reading("quorate_disk_reserve_bytes", "What should stay free there for etcd.", reserveBytes, { folder }),
  ]);
}

async function backupReadings(view: ClusterView, signal: AbortSignal, log: Logger): Promise<Reading[]> {
  const [member] = membersUp(view);
  if (!member || view.kine) return [];
  const entries = await readCatalog(member.client, CATALOG_PREFIX, signal).catch((error) => {
    log.warn(`the backups are left out, since ${CATALOG_PREFIX} cannot be read: ${messageOf(error)}`);
  });
  const readable = reading("quorate_backup_catalog_readable", "1 if the catalog could be read.", entries ? 1 : 0);
  if (!entries) return readable;
  const nowMs = Date.now();
  // A record with a date in the future would hide that the backups have stopped.
  const times = entries.flatMap(({ record }) => record ? Date.parse(record.createdAt) : [])
    .filter((ms) => ms <= nowMs + CLOCK_SKEW_MS).sort((a, b) => a - b);
  return [
    ...readable,
    ...reading("quorate_backup_snapshots", "Snapshots in the catalog.", times.length),
    ...times.slice(-1).flatMap((ms) => [
      ...reading("quorate_backup_newest_timestamp_seconds", "When the newest snapshot was taken.", ms / 1000),
      ...reading("quorate_backup_age_seconds", "The age of the newest snapshot.", Math.max(0, nowMs - ms) / 1000),
    ]),
  ];
}
