import type { ErrorKind } from "../core/errors.ts";
import { type Member, memberLabel } from "../core/member.ts";

export interface SeenMember extends Member {
  up: boolean;
  problem?: string;
  error?: { kind: ErrorKind };
  status?: { version: string; learner: boolean; raftIndex: number; raftAppliedIndex: number };
}

/** All that the planners know: one look at a cluster that has quorum. */
export interface Situation {
  members: SeenMember[];
  leaderId?: string;
  alarms: { type: string }[];
}

/** The cluster's one reservation, as far as it bears on a change of members. */
export type Turn =
  | { state: "free" }
  | { state: "ours" }
  /** A leased one ends with the command that holds it. `refusal` is the description, and how it ends. */
  | { state: "taken"; memberId?: string; leased: boolean; description: string; refusal: string };

export type Obstacle =
  /** It can pass. `kind` is the verdict if it has not by the deadline. */
  | { step: "wait"; kind: ErrorKind; why: string }
  /** `doubtful` says that it rests on a member's silence, which a second look must confirm. */
  | { step: "refuse"; kind: ErrorKind; why: string; doubtful: boolean };

export function refuse(why: string, options: { kind?: ErrorKind; doubtful?: boolean } = {}): Obstacle {
  return { step: "refuse", kind: options.kind ?? "refused", why, doubtful: options.doubtful ?? false };
}

export function votersDown(members: SeenMember[]): SeenMember[] {
  return members.filter((member) => !member.learner && !member.up);
}

export function describeDown(members: SeenMember[]): string {
  return members.map((member) => `${memberLabel(member)} is down: ${member.problem ?? "no answer"}`).join("; ");
}

/** What stands between a step and the reservation that it needs. Nothing, once it is ours. */
export function planTurn(situation: Situation, turn: Turn, force: boolean): Obstacle | { step: "reserve" } | undefined {
  if (turn.state === "ours") return undefined;
  const [alarm] = situation.alarms;
  if (alarm && !force) {
    const cure = alarm.type === "NOSPACE" ? "quorate recover nospace" : "quorate doctor";
    return refuse(
      `a ${alarm.type} alarm keeps the reservation from being written; run "${cure}", or go without it by --force`,
      { kind: "read-only" },
    );
  }
  if (turn.state === "taken") return { step: "wait", kind: "refused", why: turn.refusal };
  return alarm ? undefined : { step: "reserve" };
}
