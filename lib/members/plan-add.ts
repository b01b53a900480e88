import { memberLabel } from "../core/member.ts";
import { majority } from "../core/quorum.ts";
import { clashWith, isNewcomer, type Newcomer } from "./newcomer.ts";
import {
  describeDown,
  type Obstacle,
  planTurn,
  refuse,
  type SeenMember,
  type Situation,
  type Turn,
  votersDown,
} from "./situation.ts";

export interface AdditionRequest extends Newcomer {
  voter: boolean;
  allowOutage: boolean;
  force: boolean;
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

  const learner = members.find((candidate) => candidate.learner);
  // A second unstarted member would also keep the first from starting: its list of peers would be out of date.
  if (learner) return { step: "wait", kind: "refused", why: describeBlocker(learner) };

  const risks: string[] = [];
  const down = votersDown(members);
  const up = members.length - down.length;
  const keepsQuorum = up >= majority(members.length + 1);
  if (down.length > 0 && !(keepsQuorum && addsWithVotersDown(members))) {
    const promoted = down.find(({ status }) => status?.learner);
    if (promoted) return { step: "wait", kind: "unavailable", why: `${memberLabel(promoted)} is becoming a voter` };
    const remedy = `bring it back, or run "quorate member remove ${down[0].id}"`;
    if (!request.force) {
      return refuse(`etcd takes no new member while ${describeDown(down)}; ${remedy}`, { doubtful: true });
    }
    risks.push(describeDown(down));
  }
  if (!request.voter) return { step: "add", outage: false, risks };

  if (!keepsQuorum) {
    const risk = `the cluster has no quorum from the moment that ${request.name} is added as a voter until it starts`;
    if (!request.force && !request.allowOutage) {
      return refuse(`${risk}; leave out --voter to add a learner, or accept that with --allow-outage`);
    }
    risks.push(risk);
  }
  return planTurn(situation, turn, request.force) ?? { step: "add", outage: !keepsQuorum, risks };
}

function describeBlocker(learner: SeenMember): string {
  const state = !learner.started ? "has not started" : learner.status ? "is running" : "does not answer";
  return `the learner ${memberLabel(learner)} at ${learner.peerUrls.join(",")} holds the one learner slot, and ` +
    `${state}; finish it with "quorate member promote ${learner.id}", or clear it with ` +
    `"quorate member remove ${learner.id}"`;
}

/** Until 3.5.30 and 3.6.11, etcd wants every voter connected. Since then a majority of the larger cluster will do. */
function addsWithVotersDown(members: SeenMember[]): boolean {
  return members.every(({ up, status }) => {
    if (!up || !status) return true;
    const [major, minor, patch] = status.version.split(".").map((part) => parseInt(part));
    return major > 3 || minor > 6 || (minor === 6 && patch >= 11) || (minor === 5 && patch >= 30);
  });
}
