import { type ClusterView, describeLockout, describeSplit, type MemberView, whyUnreachable } from "../cluster/view.ts";
import type { ErrorKind } from "../core/errors.ts";
import { type Member, memberLabel } from "../core/member.ts";
import { spareVotersWithout } from "../core/quorum.ts";
import type { Alarm } from "../etcd/status.ts";
import type { LostLink } from "./lost-links.ts";

export type HealthState = "healthy" | "degraded" | "read-only" | "no-quorum" | "unreachable";

export const KIND_OF_STATE: Record<HealthState, ErrorKind | undefined> = {
  "healthy": undefined,
  "degraded": "degraded",
  "read-only": "read-only",
  "no-quorum": "unavailable",
  "unreachable": "unavailable",
};

export type Role = "leader" | "follower" | "voter" | "learner" | "kine";

export interface MemberInRole extends Pick<Member, "id" | "name" | "learner" | "clientUrls"> {
  role: Role;
}

export interface MemberHealth extends MemberInRole {
  healthy: boolean;
  reason: string;
}

export interface Health {
  state: HealthState;
  /** How many more voters may fail. */
  canLose: number;
  /** All that is wrong, the worst first. Empty exactly when the state is healthy. */
  problems: string[];
  members: MemberHealth[];
}

/** `extraProblems` are those of checks made beside the view. */
export function judgeHealth(view: ClusterView, lostLinks: LostLink[] = [], extraProblems: string[] = []): Health {
  if (view.lockedOut) {
    return { state: "no-quorum", canLose: 0, problems: [describeLockout(view.lockedOut)], members: [] };
  }
  if (view.clusterId === undefined) {
    return { state: "unreachable", canLose: 0, problems: [whyUnreachable(view)], members: [] };
  }
  const members = view.members.map((member) => judgeMember(member, view));
  const problems = [
    ...view.alarms.map((alarm) => describeAlarm(alarm, view)),
    ...(view.rivals ? [describeSplit(view.rivals)] : []),
    // A learner has no vote, so the cluster is as safe without it.
    ...members.filter((member) => !member.healthy && !member.learner)
      .map((member) => `${view.kine ? member.clientUrls[0] : memberLabel(member)}: ${member.reason}`),
    ...view.strangers.filter(({ first, endpoint }) => first && !members.some((m) => m.reason.includes(endpoint.url)))
      .map(({ endpoint, clusterId }) => `${endpoint.url} belongs to another cluster, ${clusterId}`),
    ...lostLinks.map((ends) => `${ends.map(memberLabel).join(" and ")} cannot reach each other at their peer URLs`),
    ...extraProblems,
  ];
  if (!view.quorum) return { state: view.kine ? "unreachable" : "no-quorum", canLose: 0, problems, members };
  const spare = view.kine
    ? view.members.filter((member) => member.up).length - 1
    : spareVotersWithout(view.members, lostLinks);
  const state = view.alarms.length > 0 ? "read-only" : problems.length > 0 ? "degraded" : "healthy";
  return { state, canLose: Math.max(0, spare), problems, members };
}

/** A voter that is not up may have any role in its own eyes, so it gets none. */
export function roleOf(member: MemberView, view: ClusterView): Role {
  if (view.kine) return "kine";
  if (member.learner) return "learner";
  if (!member.up || view.leaderId === undefined) return "voter";
  return member.id === view.leaderId ? "leader" : "follower";
}

/** Whether members that are up gave different answers, as they do for a moment after any election or change. */
export function hasDisagreement(view: ClusterView): boolean {
  return view.members.some((member) => disagreement(member, view) !== undefined);
}

function judgeMember(member: MemberView, view: ClusterView): MemberHealth {
  const { id, name, learner, clientUrls } = member;
  const problem = member.problem ?? disagreement(member, view) ?? silence(member, view);
  const fine = learner ? "it answers; a learner has no vote" : "it answers quorum reads";
  const reason = problem ?? (view.kine ? "it answers reads" : fine);
  return { id, name, role: roleOf(member, view), learner, clientUrls, healthy: problem === undefined, reason };
}

function silence(member: MemberView, view: ClusterView): string | undefined {
  if (member.learner && member.status?.leaderId === undefined) return "it has no leader";
  // A user who may not ask says nothing about the member.
  if (view.kine || !member.statusError || member.statusError.kind === "denied") return undefined;
  return `it gives no status: ${member.statusError.message}`;
}

function disagreement(member: MemberView, view: ClusterView): string | undefined {
  if (!member.up || view.kine) return undefined;
  if (member.status && member.status.leaderId !== view.leaderId) {
    const named = labelOf(member.status.leaderId, view);
    return `it names ${named} as the leader, and others ${labelOf(view.leaderId, view)}`;
  }
  const seats = (list: { id: string; learner: boolean }[]): string =>
    list.map(({ id, learner }) => learner ? `learner ${id}` : id).sort().join(", ");
  if (member.list && seats(member.list) !== seats(view.members)) {
    return `its member list differs from the others': it has ${seats(member.list)}`;
  }
}

export function describeAlarm({ type, memberId }: Alarm, view: ClusterView): string {
  // etcd names member 0 when no majority agrees on the data.
  return `the ${type} alarm of ${memberId === "0" ? "the whole cluster" : labelOf(memberId, view)} blocks writes`;
}

function labelOf(id: string | undefined, view: ClusterView): string {
  const member = view.members.find((candidate) => candidate.id === id);
  return member ? memberLabel(member) : id ?? "nobody";
}
