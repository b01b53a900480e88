// doctor's checks of backups and of free space.
import { CATALOG_PREFIX, readCatalog } from "../../backup/save/catalog.ts";
import { describeShortage, etcdDisks, keepReserveFor } from "../../backup/store/reserve.ts";
import { type ClusterView, membersUp } from "../../cluster/view.ts";
import { formatDuration } from "../../core/units.ts";
import type { Access } from "../../discovery/access.ts";
import { type CheckOutcome, found } from "../../inspect/finding.ts";
import { NodeStore } from "../state/store.ts";
import { type NodeEntry, readNodeEntries } from "../state/entries.ts";
import { readBackupReport } from "../backups/report.ts";

const OLD_MS = 26 * 3600_000;
const FREE_SPACE = "free some space there, or give the node's backups another disk with --snapshot-to";

/** A user who may not read our keys has no managed nodes to hear of. */
async function nodesWithEtcd(view: ClusterView, signal: AbortSignal): Promise<NodeEntry[]> {
  const [up] = membersUp(view);
  return up ? (await readNodeEntries(up.client, view, signal).catch(() => [])).filter(({ memberId }) => memberId) : [];
}

function ownStore({ preset }: Access): NodeStore | undefined {
  return preset?.name === "node" ? new NodeStore(preset.dir) : undefined;
}

export async function checkBackups(access: Access, view: ClusterView, signal: AbortSignal): Promise<CheckOutcome> {
  const [store, ownName] = [ownStore(access), access.preset?.nodeMemberName];
  const own = store && await readBackupReport(store);
  const entries = await nodesWithEtcd(view, signal);
  if (!own && entries.length === 0) return { findings: [], skipped: true, warnings: await ageWarnings(view, signal) };
  // This node's file is newer than its entry, and needs no quorum.
  const problems = [
    ...(own?.problems ?? []).map((why) => ({ name: ownName, why })),
    ...entries.filter(({ name }) => !own || name !== ownName).map(({ name, backupProblem }) => ({
      name,
      why: backupProblem,
    })),
  ];
  const remedy = 'mend that, and the node makes the backup up by itself; "quorate node status" there shows when it has';
  return {
    findings: problems.filter(({ why }) => why).map(({ name, why }) =>
      found(`on ${name}, ${why}`, remedy, view.members.find((member) => member.name === name)?.id)
    ),
  };
}

/** Only a warning, since this cluster's backups may be another tool's by now. */
async function ageWarnings(view: ClusterView, signal: AbortSignal): Promise<string[]> {
  const [up] = membersUp(view);
  const entries = up ? await readCatalog(up.client, CATALOG_PREFIX, signal).catch(() => []) : [];
  const ageMs = entries.flatMap(({ record }) => record ? Date.now() - Date.parse(record.createdAt) : [])
    .reduce((least, ms) => ms < 0 ? least : Math.min(least, ms), Infinity);
  return ageMs > OLD_MS && ageMs < Infinity
    ? [`the newest snapshot in the catalog is ${formatDuration(ageMs)} old`]
    : [];
}

export async function checkDiskSpace(access: Access, view: ClusterView, signal: AbortSignal): Promise<CheckOutcome> {
  const store = ownStore(access);
  if (store) keepReserveFor(store.pathOf("data"));
  const [disks, entries] = [await etcdDisks(view.clusterId), await nodesWithEtcd(view, signal)];
  const here = disks.flatMap((disk) => {
    const shortage = describeShortage(disk);
    return shortage
      ? found(`on this machine, at ${disk.folder}, ${shortage}`, store ? FREE_SPACE : "free some space there")
      : [];
  });
  const elsewhere = entries.filter(({ name, diskProblem }) =>
    diskProblem && !(store && name === access.preset?.nodeMemberName)
  )
    .map(({ name, diskProblem, memberId }) => found(`on ${name}, ${diskProblem}`, FREE_SPACE, memberId));
  return { findings: [...here, ...elsewhere], skipped: disks.length === 0 && entries.length === 0 };
}
