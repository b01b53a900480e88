// The rule that allows a member to be stopped, defragmented or removed.
import { clientEndpoints, memberLabel } from "../core/member.ts";
import { afterRemoving, afterStopping } from "../core/quorum.ts";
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

export interface Removal {
  act: "remove";
  /** The member may be up. */
  live: boolean;
  /** Ends the refusal of a member that is up. */
  liveRemedy: string;
  /** Not even `force` may cost quorum. Default: false. */
  keepQuorum?: boolean;
}

type Stop =
  /**
   * `allowOutage` accepts that a cluster of one or two voters has none to spare, and nothing else. `despiteNospace`
   * goes without the reservation that this alarm prevents; it is absent where no flag can set it.
   */
  | { act: "stop"; allowOutage: boolean; despiteNospace?: boolean }
  /**
   * `allowPause` accepts that the cluster serves nobody meanwhile, because other voters are down.
   * `unattended`: nobody has asked for it, so it may not pause a cluster of two voters.
   */
  | { act: "defrag"; allowPause: boolean; unattended?: boolean };

interface Overrides {
  force: boolean;
  /** The command has no `--force` that overrides this rule, so no refusal may offer one. */
  noForceFlag?: boolean;
  /** Go on although a proxy's clients cannot use another member. Absent where no flag can set it. */
  allowFailingClients?: boolean;
}

export type Intent = { id: string } & Overrides & (Stop | Removal);

export type TakeOutStep =
  | Obstacle
  | { step: "gone" | "drain" | "hand-over" }
  /** `precaution`: the member seems dead, and the reservation only keeps others from counting on it meanwhile. */
  | { step: "reserve"; precaution?: boolean }
  /** It cannot be defragmented from here. */
  | { step: "skip"; why: string }
  /** `risks` has what the operator accepted. */
  | { step: "act"; risks: string[] };

/** Reserve, drain, hand over, act. Every step judges quorum afresh, and a reserved member counts as down. */
export function nextStep(situation: Situation, turn: Turn, intent: Intent): TakeOutStep {
  const { members, leaderId } = situation;
  const target = members.find(({ id }) => id === intent.id);
  if (!target) return { step: "gone" };
  const risks = intent.act === "remove"
    ? judgeRemoval(situation, turn, target, intent)
    : judgeStop(situation, turn, target, intent);
  if (!Array.isArray(risks)) return risks;

  if (intent.act === "remove" && !signOfLife(target, situation)) {
    if (turn.state === "free" && !turn.alarm && !target.learner) return { step: "reserve", precaution: true };
  } else if (turn.state !== "taken" || turn.memberId !== target.id) {
    // Defragmentation is the cure for NOSPACE.
    const despiteNospace = intent.act === "defrag" || (intent.act === "stop" && intent.despiteNospace);
    const override =
      turn.state === "free" && turn.alarm === "NOSPACE" && intent.act === "stop" && intent.despiteNospace === false
        ? ", or give --allow-outage, on one node at a time"
        : "";
    const first = planTurn(turn, intent.force, {
      toleratedAlarm: despiteNospace ? "NOSPACE" : undefined,
      override: intent.noForceFlag ? override : undefined,
    });
    if (first) return first;
    if (turn.state === "ours" && !turn.drained) return { step: "drain" };
    if (turn.state === "free") {
      risks.push(
        `${turn.alarm} lets no reservation be written: other commands are not kept out, and no proxy is drained`,
      );
    }
  }

  if (!members.some((member) => member.up && member !== target)) return { step: "act", risks };
  if (leaderId === undefined && intent.act !== "remove") {
    return { step: "wait", kind: "unavailable", why: "the cluster has no leader at the moment" };
  }
  if (leaderId !== target.id) return { step: "act", risks };
  if (target.up) return { step: "hand-over" };
  const risk = `leadership cannot be moved off ${memberLabel(target)} from here`;
  if (!intent.force) {
    return refuse(risk + offer(intent, "; --force accepts a pause for an election"), { doubtful: true });
  }
  return { step: "act", risks: [...risks, `forced: ${risk}`] };
}

function judgeStop(
  { members }: Situation,
  turn: Turn,
  target: SeenMember,
  intent: Intent & Stop,
): TakeOutStep | string[] {
  const label = memberLabel(target);
  const { safe, voters, up, needed } = afterStopping(members, target.id);
  const harmless = safe || target.learner;
  const defrag = intent.act === "defrag";
  const outage = `with ${plural(voters, "voter")}, the cluster serves nobody while ${label} is out`;
  // No turn would change this answer. Otherwise the member that is down may be the one whose turn it is.
  if (!harmless && voters <= 2 && !defrag && !intent.allowOutage && !intent.force) {
    return refuse(`${outage}; give --allow-outage to accept that`);
  }
  if (voters === 2 && defrag && intent.unattended) return refuse(outage);
  if (turn.state === "taken") return { step: "wait", kind: "refused", why: turn.refusal };
  const busy = awaitDefragmentation(members.filter((member) => defrag || member !== target), intent);
  if (busy && !intent.force) return busy;
  if (defrag && !(target.up && target.direct && target.status)) {
    const indirect =
      "its own client URLs do not answer, and another address may be a proxy; give one endpoint for each voter";
    return { step: "skip", why: target.problem ?? (target.direct ? "it gives no status" : indirect) };
  }
  if (harmless) return [];
  const accepted = (risk: string): string[] => [defrag ? `clients will pause: ${risk}` : risk];
  if (voters <= 2) return accepted(outage);
  const down = votersDown(members).filter((other) => other !== target)
    .map((other) => `${memberLabel(other)}: ${other.problem}`).join("; ");
  const risk = `without ${label} only ${up} of ${voters} voters are up, and quorum needs ${needed}`;
  if (intent.force || (defrag && intent.allowPause)) {
    return accepted(`${risk}, so the cluster serves nobody meanwhile (${down})`);
  }
  const override = offer(intent, ", or give --force to accept an outage");
  return refuse(`${risk} (${down}); bring them back first${override}`, { doubtful: true });
}

function offer({ noForceFlag }: Pick<Intent, "noForceFlag">, override: string): string {
  return noForceFlag ? "" : override;
}

/**
 * A member that lists its peers but gives no status, which needs the database, is being defragmented. The command that
 * started that may have been killed and lost its reservation, but the work goes on inside etcd.
 */
export function awaitDefragmentation(
  members: SeenMember[],
  flags: Pick<Intent, "noForceFlag"> = {},
): Obstacle | undefined {
  const busy = members.find(({ learner, up, list, status }) => !learner && !up && list && !status);
  const why = `gives no status, and is probably still being defragmented${offer(flags, " (--force goes on anyway)")}`;
  return busy && { step: "wait", kind: "refused", why: `${memberLabel(busy)} ${why}` };
}

function judgeRemoval(
  situation: Situation,
  turn: Turn,
  target: SeenMember,
  intent: Intent & Removal,
): Obstacle | string[] {
  const { members } = situation;
  const label = memberLabel(target);
  const risks: string[] = [];
  const held = turn.state === "taken" ? turn : undefined;
  const count = afterRemoving(members.map((m) => m.id === held?.memberId ? { ...m, up: false } : m), target.id);
  if (count.voters === 0) return refuse(`${label} is the last voter, and a cluster cannot do without one`);

  // This comes first, so that nobody reaches for --force over a lesser refusal without having seen it.
  if (!target.learner && !count.safe) {
    const promised = held && afterRemoving(members, target.id).safe;
    const why = promised ? held.description : describeDown(votersDown(members).filter((member) => member !== target));
    const risk = `removing ${label} leaves ${count.up} of ${plural(count.voters, "voter")} up, and quorum needs ` +
      `${count.needed} (${why})`;
    if (!intent.force || intent.keepQuorum) {
      if (promised) return { step: "wait", kind: "refused", why: `${label} cannot be spared while ${held.refusal}` };
      const override = intent.keepQuorum ? "" : offer(intent, "; --force risks the loss of quorum");
      return refuse(`${risk}; bring back or remove what is down first${override}`, { doubtful: true });
    }
    risks.push(`forced: ${risk}`);
  }

  const alive = signOfLife(target, situation);
  if (alive && !intent.live) return refuse(`${label} ${alive}; ${intent.liveRemedy}`, { doubtful: !target.up });
  if (held?.memberId !== target.id) return risks;
  // A lease ends by itself, also when it is that of an earlier run that was killed.
  if (held.leased) return { step: "wait", kind: "refused", why: held.refusal };
  if (intent.noForceFlag) return refuse(held.refusal);
  if (!intent.force) return refuse(`${held.description}. It may only be rebooting: --force removes it for good`);
  return [...risks, `forced: ${held.description}`];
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
