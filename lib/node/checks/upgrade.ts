// Gathers what the upgrade's checks judge, on any cluster.
import { readContents } from "../../backup/format/contents.ts";
import { download } from "../../backup/save/download.ts";
import { Scratch } from "../../backup/store/scratch.ts";
import { requireRoom } from "../../backup/store/writable.ts";
import type { Cluster } from "../../cluster/cluster.ts";
import { type ClusterView, type MemberView, requireList } from "../../cluster/view.ts";
import { messageOf } from "../../core/errors.ts";
import { isAtLeast, seriesOf } from "../../core/etcd-version.ts";
import { holdsV2Keys } from "../../etcd/http.ts";
import { type CheckOutcome, unchecked } from "../../inspect/finding.ts";
import { readMemberFlags } from "../../inspect/member-flags.ts";
import { clusterVersionOf } from "../../inspect/status.ts";
import { judgeUpgrade, readsStoredMembers, type UpgradingMember } from "../../inspect/upgrade-checks.ts";
import type { Reporting } from "../../sys/log.ts";

type CheckOptions = Reporting & { tempDir: string };

export async function checkUpgrade(
  cluster: Cluster,
  view: ClusterView,
  target: string,
  options: CheckOptions,
): Promise<CheckOutcome> {
  const { signal } = options;
  const version = await clusterVersionOf(view, { signal, remainingMs: Infinity });
  if (version === undefined) {
    return { findings: [unchecked("the cluster's version", "not every member answers", "bring them back first")] };
  }
  const flags = await readMemberFlags(view, cluster.access, signal);
  const members: UpgradingMember[] = [];
  for (const member of view.members) {
    const { id, up, client, status } = member;
    const deep = up && status && readsStoredMembers(version, target) && !isAtLeast(status.version, seriesOf(target));
    members.push({
      ...member,
      version: status?.version,
      seen: flags.get(id),
      holdsV2Keys: deep && await holdsV2Keys(client!, signal),
      stored: deep ? await storedMembers(cluster, view, member, options) : undefined,
    });
  }
  return judgeUpgrade(members, version, target);
}

/** etcd shows its database only as a whole snapshot. */
async function storedMembers(
  cluster: Cluster,
  view: ClusterView,
  member: MemberView,
  options: CheckOptions,
): Promise<UpgradingMember["stored"]> {
  try {
    const donor = { ...member, client: member.client!, status: member.status! };
    await requireRoom(options.tempDir, donor.status.dbSizeBytes);
    const newScratch = (): Promise<Scratch> => Scratch.create(options.tempDir, "check", false);
    const got = await download(cluster, { view: requireList(view), donor }, newScratch, {
      ...options,
      allowStale: false,
      forLook: true,
    });
    await using _copy = got.scratch;
    return got.donor.id === member.id && member.direct
      ? (await readContents(got.source)).members
      : "it gave no snapshot of its own";
  } catch (error) {
    options.signal.throwIfAborted();
    return messageOf(error);
  }
}
