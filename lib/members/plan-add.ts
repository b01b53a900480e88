import {
  describeDown,
  type Obstacle,
  planTurn,
  refuse,
  type SeenMember,
  type Situation,
  type Turn,
  votersDown,
} from "../coordination/situation.ts";
import { isAtLeast, seriesOf } from "../core/etcd-version.ts";
import { memberLabel } from "../core/member.ts";
import { majority, voterCount } from "../core/quorum.ts";
import { clashWith, isNewcomer, type Newcomer } from "./newcomer.ts";

export interface AdditionRequest extends Newcomer {
  voter: boolean;
  allowOutage: boolean;
  force: boolean;
  /** etcd's --max-learners, which only its refusal of one more can tell. Default: 1. */
  maxLearners?: number;
  /** A managed node asks, among others that finish or clear their learners by themselves. Default: false. */
  unattended?: boolean;
}

export type AdditionStep =
  | Obstacle
  | { step: "done"; member: SeenMember }
  | { step: "reserve" }
  /** `outage`: there is no quorum until the new voter starts. */
  | { step: "add"; outage: boolean; risks: string[] };

export function planAdd(situation: Situation, turn: Turn, request: AdditionRequest): AdditionStep {
  const { members } = situation;
  const member = members.find((candidate) => isNewcomer(candidate, request));
  for (const other of members.filter((candidate) => candidate !== member)) {
    const clash = clashWith(other, request);
    if (clash) return refuse(`${clash}; choose another, or take its place with "quorate member replace ${other.id}"`);
  }
  if (member?.learner && request.voter) {
    return refuse(`${memberLabel(member)} is a learner already; use "quorate member promote ${member.id}"`);
  }
  if (member) return { step: "done", member };

  const learners = members.filter((candidate) => candidate.learner);
  // A second unstarted member would keep the first from starting: its list of peers would be out of date.
  const blocker = learners.find(({ started }) => !started) ??
    (request.voter || learners.length >= learnerSlots(members, request) ? learners[0] : undefined);
  if (blocker) return { step: "wait", kind: "refused", why: describeBlocker(blocker, request) };

  const risks: string[] = [];
  const down = votersDown(members);
  const voters = voterCount(members);
  const keepsQuorum = voters - down.length >= majority(voters + 1);
  if (down.length > 0 && !(keepsQuorum && addsWithVotersDown(members))) {
    const promoted = down.find(({ status }) => status?.learner);
    if (promoted) return { step: "wait", kind: "unavailable", why: `${memberLabel(promoted)} is becoming a voter` };
    const remedy = `bring it back, or run "quorate member remove ${down[0].id}"`;
    if (!request.force) {
      return refuse(`etcd takes no new member while ${describeDown(down)}; ${remedy}`, { doubtful: true });
    }
    risks.push(describeDown(down));
  }
  if (learners.length > 0 && !request.unattended) {
    risks.push("with two learners, every member that ever joins needs the same --max-learners");
  }
  if (!request.voter) return { step: "add", outage: false, risks };

  if (!keepsQuorum) {
    const risk = `the cluster has no quorum from the moment that ${request.name} is added as a voter until it starts`;
    if (!request.force && !request.allowOutage) {
      return refuse(`${risk}; leave out --voter to add a learner, or accept that with --allow-outage`);
    }
    risks.push(risk);
  }
  return planTurn(turn, request.force) ?? { step: "add", outage: !keepsQuorum, risks };
}

/** The limit is 1 before etcd 3.6. */
function learnerSlots(members: SeenMember[], { maxLearners = 1 }: AdditionRequest): number {
  return members.every(({ status }) => !status || isAtLeast(status.version, "3.6")) ? maxLearners : 1;
}

function describeBlocker(learner: SeenMember, { unattended }: AdditionRequest): string {
  if (unattended) {
    return `after the learner at ${learner.peerUrls.join(",")}, since one joins at a time`;
  }
  const state = !learner.started ? "has not started" : learner.status ? "is running" : "does not answer";
  return `the learner ${memberLabel(learner)} at ${learner.peerUrls.join(",")} takes up a learner slot, and ` +
    `${state}; finish it with "quorate member promote ${learner.id}", or clear it with ` +
    `"quorate member remove ${learner.id}"`;
}

/** Until 3.5.30 and 3.6.11, etcd wants every voter connected. Since then a majority of the larger cluster will do. */
function addsWithVotersDown(members: SeenMember[]): boolean {
  return members.every(({ up, status }) => {
    if (!up || !status) return true;
    return isAtLeast(status.version, seriesOf(status.version) === "3.5" ? "3.5.30" : "3.6.11");
  });
}
