import type { ErrorKind } from "../core/errors.ts";
import { type Member, memberLabel } from "../core/member.ts";

export interface SeenMember extends Member {
  up: boolean;
  direct?: boolean;
  /** Its own copy of the list, if it gave one. */
  list?: unknown[];
  problem?: string;
  error?: { kind: ErrorKind };
  status?: { version: string; learner: boolean; raftIndex: number; raftAppliedIndex: number };
}

/** All that the planners know: one look at a cluster that has quorum. */
export interface Situation {
  members: SeenMember[];
  leaderId?: string;
}

/** The cluster's one reservation, as far as it bears on a change of members. */
export type Turn =
  /** An `alarm` lets none be written. */
  | { state: "free"; alarm?: string }
  /** `drained`: the proxies have been told, and waited for. */
  | { state: "ours"; drained: boolean }
  /** A leased one ends with the command that holds it. `refusal` is the description, and how it ends. */
  | { state: "taken"; memberId?: string; leased: boolean; description: string; refusal: string };

/** CORRUPT sorts before NOSPACE, and no command may overlook it. */
export function freeTurn(alarms: { type: string }[]): Turn {
  return { state: "free", alarm: alarms.map(({ type }) => type).sort()[0] };
}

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

/** What stands between a step and the reservation. Nothing, once it is ours, or the step may go without it. */
export function planTurn(
  turn: Turn,
  force: boolean,
  { toleratedAlarm, override = ", or give --force to go on without one" }: {
    toleratedAlarm?: string;
    override?: string;
  } = {},
): Obstacle | { step: "reserve" } | undefined {
  if (turn.state === "ours") return undefined;
  if (turn.state === "taken") return { step: "wait", kind: "refused", why: turn.refusal };
  if (!turn.alarm) return { step: "reserve" };
  if (force || turn.alarm === toleratedAlarm) return undefined;
  const cure = turn.alarm === "NOSPACE" ? "quorate recover nospace" : "quorate doctor";
  return refuse(
    `a ${turn.alarm} alarm lets no reservation be written; run "${cure}"${override}`,
    { kind: "read-only" },
  );
}
