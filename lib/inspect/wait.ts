import type { Cluster } from "../cluster/cluster.ts";
import { limitsWithin } from "../cluster/look.ts";
import { type ClusterView, describeSplit, type MemberView, refuseKine } from "../cluster/view.ts";
import { isKind, QuorateError } from "../core/errors.ts";
import { memberLabel } from "../core/member.ts";
import type { Progress } from "../sys/log.ts";
import { retry } from "../sys/retry.ts";
import { examine, throwRefusal, type TimeLeft } from "./examine.ts";
import { judgeHealth } from "./health.ts";

const LOOK_EVERY_MS = 250;

export interface Goal {
  condition: "healthy" | "quorum";
  /** A member that must serve too. It may not be in the list yet. */
  member?: { shown: string; find(members: MemberView[]): Promise<MemberView | undefined> };
}

/** Gives the view in which the condition held. At the deadline, the error names what was missing. */
export function waitFor(cluster: Cluster, goal: Goal, time: TimeLeft, progress: Progress): Promise<ClusterView> {
  let memberId: string | undefined;
  let first = true;
  // A silent member must not delay a condition that does not depend on it.
  const decided = (view: ClusterView): boolean => {
    const member = view.members.find(({ id }) => id === memberId);
    return view.quorum && (!member || member.problem === undefined || member.error !== undefined);
  };
  const attempt = async (): Promise<ClusterView> => {
    // The first look ends in time to have something to report; later ones may be cut short by the deadline.
    const patient = { signal: time.signal, remainingMs: first ? time.remainingMs : Infinity };
    first = false;
    const view = goal.condition === "healthy"
      ? await examine(cluster, patient)
      : await cluster.look({ signal: time.signal, ...limitsWithin(patient.remainingMs), enough: decided });
    throwRefusal(view, cluster);
    if (goal.member) refuseKine(view, "members to wait for");
    const member = await goal.member?.find(view.members);
    const unasked = member !== undefined && member.id !== memberId;
    memberId = member?.id;
    const missing = whatIsMissing(view, goal, member);
    if (missing === undefined) return view;
    if (unasked && goal.condition === "quorum") return await attempt();
    progress.show(`waiting: ${missing}`);
    throw new QuorateError("unavailable", missing);
  };
  return retry(attempt, { signal: time.signal, capMs: LOOK_EVERY_MS, when: (error) => isKind(error, "unavailable") });
}

function whatIsMissing(view: ClusterView, goal: Goal, member: MemberView | undefined): string | undefined {
  const { state, problems, members } = judgeHealth(view);
  const reasons = problems.join("; ");
  if (state === "unreachable" || view.lockedOut) return reasons;
  if (state === "no-quorum") return `the cluster has no quorum: ${reasons}`;
  if (view.rivals) return describeSplit(view.rivals);
  if (goal.condition === "healthy" && state !== "healthy") return `the cluster is ${state}: ${reasons}`;
  if (!goal.member) return undefined;
  if (!member) return `no member is ${goal.member.shown}; the members are ${view.members.map(memberLabel).join(", ")}`;
  const { healthy, reason } = members.find(({ id }) => id === member.id)!;
  return member.up || healthy ? undefined : `${memberLabel(member)} is not up: ${reason}`;
}
