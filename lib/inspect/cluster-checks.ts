import type { ClusterView, MemberView } from "../cluster/view.ts";
import { knownFaults } from "../core/etcd-version.ts";
import { memberLabel } from "../core/member.ts";
import { majority, voterCount } from "../core/quorum.ts";
import { formatSize } from "../core/units.ts";
import { EtcdError } from "../etcd/errors.ts";
import { canRestore, describeUnfit, INSTALL_RESTORE_TOOL, type RestoreTool } from "../etcd/restore-tool.ts";
import type { MemberAdvice } from "./advice.ts";
import { type Finding, found, unchecked } from "./finding.ts";
import { describeAlarm, judgeHealth } from "./health.ts";

const QUOTA_WARNING = 0.8;

export function checkMembers(view: ClusterView, advice: MemberAdvice): Finding[] {
  const alarms = view.alarms.map((alarm) =>
    found(
      describeAlarm(alarm, view),
      alarm.type === "NOSPACE"
        ? 'run "quorate recover nospace"'
        : alarm.memberId === "0"
        ? "etcd cannot tell which member is damaged; compare them with the data check, or restore a snapshot"
        : `stop that member and replace it with ${advice.replace()}, then disarm the alarm with etcdctl`,
      alarm.memberId === "0" ? undefined : alarm.memberId,
    )
  );
  const { problems } = judgeHealth({ ...view, alarms: [] });
  return alarms.concat(problems.map((problem) => {
    const member = view.members.find((candidate) => problem.startsWith(`${memberLabel(candidate)}: `));
    const remedy = member ? remedyFor(member, view, advice) : "give only this cluster's members as endpoints";
    return found(problem, remedy, member?.id);
  }));
}

function remedyFor({ client, error }: MemberView, view: ClusterView, advice: MemberAdvice): string {
  if (!view.quorum && view.members.some((member) => !member.learner && !member.client)) {
    return 'start the members that are down; if they are lost, run "quorate recover plan"';
  }
  if (client) return "it runs, and may be cut off or slow: see the checks network and disk, and its log";
  if (error instanceof EtcdError && (error.failure === "timeout" || error.failure === "unreachable")) {
    return "it may be cut off, overloaded or switched off: check its machine and the network to it; " +
      `only if the machine is lost, use ${advice.replaceLost}`;
  }
  return `read that member's log and start it again, or replace it with ${advice.replaceLost}`;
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

export function checkVoters(view: ClusterView, advice: MemberAdvice): Finding[] {
  const voters = voterCount(view.members);
  if (voters % 2 === 1) return [];
  return [found(
    `the number of voters is even: ${voters} can lose ${voters - majority(voters)}, no more than ${voters - 1} can`,
    `add one with ${advice.add}, or remove one with ${advice.remove()}`,
  )];
}

export function checkLearners(view: ClusterView, advice: MemberAdvice): Finding[] {
  return view.members.filter((member) => member.learner).map((member) => {
    const remove = advice.remove(`${member.id}${member.problem === undefined ? " --live" : ""}`);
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
