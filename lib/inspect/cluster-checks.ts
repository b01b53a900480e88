import type { ClusterView, MemberView } from "../cluster/view.ts";
import { knownFaults } from "../core/etcd-version.ts";
import { memberLabel } from "../core/member.ts";
import { majority, voterCount } from "../core/quorum.ts";
import { formatSize } from "../core/units.ts";
import { canRestore, describeUnfit, INSTALL_RESTORE_TOOL, type RestoreTool } from "../etcd/restore-tool.ts";
import { type Finding, found, unchecked } from "./finding.ts";
import { describeAlarm, judgeHealth } from "./health.ts";

const QUOTA_WARNING = 0.8;

export function checkMembers(view: ClusterView): Finding[] {
  const alarms = view.alarms.map((alarm) =>
    found(
      describeAlarm(alarm, view),
      alarm.type === "NOSPACE"
        ? 'run "quorate recover nospace"'
        : alarm.memberId === "0"
        ? "etcd cannot tell which member is damaged; compare them with the data check, or restore a snapshot"
        : 'stop that member and replace it with "quorate member replace", then disarm the alarm with etcdctl',
      alarm.memberId === "0" ? undefined : alarm.memberId,
    )
  );
  const remedy = view.quorum
    ? 'read that member\'s log and start it again, or replace it with "quorate member replace"'
    : 'start the members that are down; if they are lost, run "quorate recover plan"';
  const { problems, members } = judgeHealth({ ...view, alarms: [] });
  return alarms.concat(problems.map((problem) => {
    const member = members.find((candidate) => problem.startsWith(`${memberLabel(candidate)}: `));
    return found(problem, member ? remedy : "give only this cluster's members as endpoints", member?.id);
  }));
}

export function checkVersions(view: ClusterView): Finding[] {
  const known = view.members.filter((member) => member.status);
  const groups = [...Map.groupBy(known, (member) => member.status!.version)];
  const listed = groups.map(([version, members]) => `${version} on ${members.map(memberLabel).join(", ")}`);
  const skew = found(
    `the members run different versions: ${listed.join("; ")}`,
    "finish the upgrade, one member at a time",
  );
  const unsafe = groups.flatMap(([version]) => knownFaults(version) ?? []).map(({ message, fixedIn }) =>
    found(message, `upgrade to ${fixedIn} or later`)
  );
  return [...(groups.length > 1 ? [skew] : []), ...unsafe, ...withoutStatus(view, "the version")];
}

export function checkVoters(view: ClusterView): Finding[] {
  const voters = voterCount(view.members);
  if (voters % 2 === 1) return [];
  return [found(
    `the number of voters is even: ${voters} can lose ${voters - majority(voters)}, no more than ${voters - 1} can`,
    'add one with "quorate member join", or remove one with "quorate member remove"',
  )];
}

export function checkLearners(view: ClusterView): Finding[] {
  return view.members.filter((member) => member.learner).map((member) => {
    const remove = `"quorate member remove ${member.id}${member.problem === undefined ? " --live" : ""}"`;
    const state = member.problem ?? "it runs, but was never promoted";
    const keep = member.problem === undefined ? `run "quorate member promote ${member.id}"` : "start it";
    return found(
      `${memberLabel(member)} is a learner, which takes up a learner slot: ${state}`,
      `unless a join is under way, ${keep}, or remove it with ${remove}`,
      member.id,
    );
  });
}

/** `quotas` is by member ID. A negative one is switched off. */
export function checkQuota(view: ClusterView, quotas: Map<string, number | undefined>): Finding[] {
  return view.members.flatMap((member): Finding[] => {
    const { status, id } = member;
    const quota = quotas.get(id);
    if (!status) return [];
    if (quota === undefined) {
      const remedy = "give etcd's --quota-backend-bytes as --quota (etcd's default is 2GiB)";
      return [unchecked(`the quota of ${memberLabel(member)}`, "its client port serves no /metrics", remedy, id)];
    }
    if (quota < 0 || status.dbSizeBytes < QUOTA_WARNING * quota) return [];
    const share = `${Math.floor(100 * status.dbSizeBytes / quota)} % of its quota of ${formatSize(quota)}`;
    const remedy = status.dbSizeInUseBytes < QUOTA_WARNING * quota
      ? `only ${formatSize(status.dbSizeInUseBytes)} is in use: run "quorate defrag"`
      : 'run "quorate compact --keep 1000" and "quorate defrag"; if it stays, delete keys or raise --quota-backend-bytes';
    return [found(`the database of ${memberLabel(member)} is ${formatSize(status.dbSizeBytes)}, ${share}`, remedy, id)];
  }).concat(withoutStatus(view, "the quota"));
}

export function checkRestoreTools(view: ClusterView, tools: RestoreTool[]): Finding[] {
  const beyond = view.members.find(({ status }) => status && !tools.some((tool) => canRestore(tool, status.version)));
  const problem = tools.length === 0
    ? "this node has no restore tool on PATH, so it cannot restore a snapshot"
    : beyond && describeUnfit(tools[0], beyond.status!.version);
  return problem ? [found(problem, INSTALL_RESTORE_TOOL)] : [];
}

function withoutStatus(view: ClusterView, what: string): Finding[] {
  return view.members.filter((member) => member.started && !member.status).map((member) => silent(what, member));
}

export function silent(what: string, member: MemberView): Finding {
  const why = member.problem ?? member.statusError?.message ?? "it gives no status";
  const remedy = member.statusError?.kind === "denied"
    ? "run doctor as etcd's root user"
    : "run doctor again once it answers";
  return unchecked(`${what} of ${memberLabel(member)}`, why, remedy, member.id);
}
