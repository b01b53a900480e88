// What a node does around its etcd, on schedules.
import { backUp, type BackupOptions } from "../backup/save/backup.ts";
import { openStore } from "../backup/store/location.ts";
import type { Store } from "../backup/store/store.ts";
import { messageOf } from "../core/errors.ts";
import { knownFaults } from "../core/etcd-version.ts";
import { runScheduledBackups } from "../daemon/scheduled-backups.ts";
import { defragMembers } from "../maintenance/defrag.ts";
import { releaseMemory } from "../sys/garbage.ts";
import { rateLimited } from "../sys/log.ts";
import { rest } from "../sys/time.ts";
import { nodeOperation, reportingOf, type Session } from "./session.ts";

const RETRY_MS = 60_000;
const RELEASE_EVERY_MS = 30_000;
const DEFRAG_PERCENT = 50;
const DEFRAG_PATIENCE_MS = 300_000;
const RENEW_CHECKS = { perLifetime: 30, atLeastEveryMs: 60_000 };

function openSnapshots({ node, env }: Session, create: boolean, signal: AbortSignal): Promise<Store> {
  const { location, s3Flags } = node.settings.snapshots;
  return openStore(location, { ...reportingOf(node, signal), s3Flags, env, create });
}

async function backupOptions({ node }: Session, signal: AbortSignal): Promise<BackupOptions> {
  const { name, snapshots: { keep, encryptTo } } = node.settings;
  const plain = { base: "quorate", compress: false, allowStale: false, dryRun: false };
  return {
    ...reportingOf(node, signal),
    ...plain,
    node: name,
    keep,
    encryptTo,
    tempDir: await node.folder.makeFolder("tmp"),
  };
}

/** Under a base name of its own, so that the schedule does not prune it. Gives its place. */
export async function saveBeforeUpgrade(session: Session, signal: AbortSignal): Promise<string> {
  using store = await openSnapshots(session, true, signal);
  using cluster = session.node.connect(signal);
  return (await backUp(cluster, store, { ...await backupOptions(session, signal), base: "before-upgrade" })).saved
    .place;
}

/** Never rejects: a location that fails is no reason to stop etcd. */
export async function keepSnapshots(session: Session, signal: AbortSignal): Promise<void> {
  const { node } = session;
  do {
    try {
      const options = await backupOptions(session, signal);
      await runScheduledBackups(node.settings.snapshots, {
        access: () => Promise.resolve(node.access()),
        openStore: (create) => openSnapshots(session, create, signal),
        save: async (cluster, store) => (await backUp(cluster, store, options)).catalogued,
      }, options);
    } catch (error) {
      if (!signal.aborted) node.log.error(`no snapshots are being saved: ${messageOf(error)}`);
    }
  } while (await rest(RETRY_MS, signal));
}

/** Each node defragments its own member, and the reservation makes them take turns. */
export async function keepDefragmented({ node }: Session, signal: AbortSignal): Promise<void> {
  const { name, defrag: { everyMs, wastedBytes } } = node.settings;
  const sparingly = rateLimited(node.log, 1, 24 * everyMs);
  while (everyMs > 0 && await rest(everyMs, signal)) {
    if (node.state !== "serving") continue;
    try {
      using cluster = node.connect(signal);
      const operation = await nodeOperation(node, cluster, undefined, signal);
      const own = cluster.view.members.filter((member) => member.name === name && member.status);
      const faults = own.length > 0 && knownFaults(own[0].status!.version, "defrag");
      const thresholds = { percent: DEFRAG_PERCENT, bytes: wastedBytes };
      if (faults) sparingly.warn(`this member is not defragmented unattended, since ${faults.message}`);
      else await defragMembers(operation, own, { thresholds, force: false, patienceMs: DEFRAG_PATIENCE_MS });
    } catch (error) {
      if (!signal.aborted) node.log.warn(`this round of defragmentation failed: ${messageOf(error)}`);
    }
  }
}

export async function keepCertificates({ node }: Session, signal: AbortSignal): Promise<void> {
  const everyMs = Math.min(RENEW_CHECKS.atLeastEveryMs, node.settings.certLifetimeMs / RENEW_CHECKS.perLifetime);
  while (await rest(everyMs, signal)) {
    await node.renewCertificates().catch((error) =>
      node.log.error(`cannot renew the certificates: ${messageOf(error)}`)
    );
  }
}

export async function keepSmall(_: Session, signal: AbortSignal): Promise<void> {
  while (await rest(RELEASE_EVERY_MS, signal)) releaseMemory();
}
