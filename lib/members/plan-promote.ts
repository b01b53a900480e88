import type { SeenMember } from "../coordination/situation.ts";
import { memberLabel } from "../core/member.ts";
import { plural } from "../core/text.ts";

/** An entry that was committed a moment ago. A learner that has applied it has caught up, over a link that works. */
export interface Mark {
  index: number;
  ageMs: number;
}

/** The lag that still counts as caught up. */
export const MAX_LAG_MS = 3000;

export type PromotionStep =
  | { step: "done" | "promote" }
  | { step: "mark" | "wait"; why: string; fraction?: number };

/**
 * etcd's own test is 90 % of the leader's log, which a learner that died an hour ago can pass. A learner that runs
 * adds one to the voters that are up, so promoting it never costs quorum.
 */
export function planPromote(member: SeenMember, mark: Mark | undefined, force: boolean): PromotionStep {
  const label = memberLabel(member);
  if (!member.learner) return { step: "done" };
  if (!member.started) return { step: "wait", why: `the learner ${label} has not started` };
  if (force) return { step: "promote" };
  if (!member.status) return { step: "wait", why: `the learner ${label} does not answer: ${member.problem}` };
  const behind = (mark?.index ?? 0) - member.status.raftAppliedIndex;
  const fresh = mark !== undefined && mark.ageMs <= MAX_LAG_MS;
  if (fresh && behind <= 0) return { step: "promote" };
  if (!mark || behind <= 0) return { step: "mark", why: `the learner ${label} has yet to show that it keeps up` };
  return {
    step: fresh ? "wait" : "mark",
    why: `the learner ${label} is ${plural(behind, "entry", "entries")} behind the leader`,
    fraction: member.status.raftAppliedIndex / mark.index,
  };
}
