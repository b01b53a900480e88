// A dead joiner's learner keeps every other node from joining, so the leader's node clears it.
import type { Member } from "../../core/member.ts";

/** Since when each learner has been silent, as far as a node that leads has seen. With `afterMs` 0, none is cleared. */
export function silentLearners<M extends Member & { status?: unknown }>(
  facts: { members: M[]; leads: boolean; afterMs: number; nowMs: number },
  before: Map<string, number>,
): { since: Map<string, number>; overdue?: M } {
  const { members, leads, afterMs, nowMs } = facts;
  const silent = leads && afterMs > 0 ? members.filter(({ learner, status }) => learner && !status) : [];
  const since = new Map(silent.map(({ id }) => [id, before.get(id) ?? nowMs]));
  return { since, overdue: silent.find(({ id }) => nowMs - since.get(id)! >= afterMs) };
}

/** A learner answers nothing while it is sent a large database, so its node is asked for its state. */
export function isStillJoining(state: string | undefined): boolean {
  return ["starting", "joining", "waiting"].includes(state ?? "");
}
