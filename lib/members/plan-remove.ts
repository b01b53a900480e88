import { clientEndpoints, memberLabel } from "../core/member.ts";
import { afterRemoving } from "../core/quorum.ts";
import { plural } from "../core/text.ts";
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

export interface RemovalRequest {
  id: string;
  /** The member may be up. */
  live: boolean;
  /** Ends the refusal of a member that is up. */
  liveRemedy: string;
  force: boolean;
  /** Not even `force` may cost quorum. Default: false. */
  keepQuorum?: boolean;
}

export type RemovalStep =
  | Obstacle
  | { step: "done" | "reserve" | "hand-over" }
  /** `risks` has what --force overrode. */
  | { step: "remove"; risks: string[] };

export function planRemove(situation: Situation, turn: Turn, request: RemovalRequest): RemovalStep {
  const { members, leaderId } = situation;
  const target = members.find((member) => member.id === request.id);
  if (!target) return { step: "done" };
  const label = memberLabel(target);
  const risks: string[] = [];
  const count = afterRemoving(members, target.id);
  if (count.voters === 0) return refuse(`${label} is the last voter, and a cluster cannot do without one`);

  // This comes first, so that nobody reaches for --force over a lesser refusal without having seen it.
  if (!target.learner && !count.safe) {
    const others = votersDown(members).filter((member) => member !== target);
    const risk = `removing ${label} leaves ${count.up} of ${plural(count.voters, "voter")} up, and quorum needs ` +
      `${count.needed} (${describeDown(others)})`;
    const override = request.keepQuorum ? "" : "; --force risks the loss of quorum";
    const remedy = `bring back or remove what is down first${override}`;
    if (!request.force || request.keepQuorum) return refuse(`${risk}; ${remedy}`, { doubtful: true });
    risks.push(risk);
  }

  const leads = leaderId === target.id;
  const alive = signOfLife(target, situation);
  if (alive && !request.live) return refuse(`${label} ${alive}; ${request.liveRemedy}`, { doubtful: !target.up });

  if (turn.state === "taken" && turn.memberId === target.id) {
    // A lease ends by itself, also when it is that of an earlier run that was killed.
    if (turn.leased) return { step: "wait", kind: "refused", why: turn.refusal };
    if (!request.force) return refuse(`${turn.description}. It may only be rebooting: --force removes it for good`);
    risks.push(turn.description);
  } else if (alive) {
    const first = planTurn(situation, turn, request.force);
    if (first) return first;
    if (turn.state !== "ours") risks.push("without the reservation, another member may be stopped at the same time");
  }

  if (leads) {
    if (target.up && count.up > 0) return { step: "hand-over" };
    const risk = `leadership cannot be moved off ${label} from here`;
    if (!request.force) return refuse(`${risk}; --force accepts a pause for an election`, { doubtful: true });
    risks.push(risk);
  }
  return { step: "remove", risks };
}

/** A voter that does not count towards quorum may be serving others all the same. */
function signOfLife(member: SeenMember, { members, leaderId }: Situation): string | undefined {
  if (member.up) return "is up";
  // The others have just read through their leader.
  if (leaderId === member.id) return "cannot be reached from here, but leads the cluster";
  if (member.learner || !member.started) return undefined;
  if (member.error?.kind === "denied") return `may be up, for we were turned away (${member.problem})`;
  // Such as 0.0.0.0, or etcd's default of localhost on every member.
  const shared = members.filter((other) => other !== member).flatMap(clientEndpoints).map(({ url }) => url);
  if (clientEndpoints(member).every(({ url }) => shared.includes(url))) {
    return "may be up, for it advertises no client URL of its own at which to ask it";
  }
}
