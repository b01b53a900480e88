import type { Operation } from "../coordination/operation.ts";
import { isKind, messageOf, QuorateError } from "../core/errors.ts";
import { type Member, memberLabel } from "../core/member.ts";
import { type Addition, addMember, saveAssignments } from "./add.ts";
import type { Assignments, Newcomer } from "./newcomer.ts";
import { promoteMember } from "./promote.ts";

export interface JoinRequest extends Newcomer {
  force: boolean;
  envFile?: string;
  /** Runs the operator's CMD. */
  start?: (assignments: Assignments) => Promise<void>;
  /** Gets the assignments as soon as they are known. */
  announce: (assignments: Assignments) => void;
}

/** Adds a learner, has it started and promotes it, from wherever an earlier run stopped. */
export async function joinMember(operation: Operation, request: JoinRequest): Promise<Addition> {
  const addition = await addMember(operation, { ...request, voter: false, allowOutage: false });
  return await finishJoin(operation, request, addition);
}

export async function finishJoin(operation: Operation, request: JoinRequest, addition: Addition): Promise<Addition> {
  const { member, assignments } = addition;
  try {
    await saveAssignments(operation, request.envFile, assignments);
    request.announce(assignments);
    if (request.start && !member?.up && !member?.status) {
      operation.did("start", `${operation.dryRun ? "would start" : "starting"} ${request.name}`);
      if (!operation.dryRun) await request.start(assignments);
    }
    if (!member) {
      operation.did("promote", `would promote ${request.name} once it has started and caught up`);
      return { assignments };
    }
    return { member: await promoteMember(operation, member.id, { force: false, awaitUp: true }), assignments };
  } catch (error) {
    if (!member || isKind(error, "not-found")) throw error;
    throw leftBehind(error, operation, { ...member, name: request.name });
  }
}

/** The same failure, with what is now in the list and the two ways on. */
export function leftBehind(error: unknown, operation: Operation, member: Member): QuorateError {
  const learner = member.learner && !operation.steps.has("promote");
  const state = learner ? "as a learner, which keeps others from joining" : "in the list";
  const wayBack = member.learner || !member.started
    ? `clear it with "quorate member remove ${member.id}"`
    : `if it has lost its data, use "quorate member replace ${member.id}"`;
  const note = `${memberLabel(member)} is left ${state}: run the same command again to resume, or ${wayBack}`;
  return afterChange(error, operation, note, { memberId: member.id });
}

/** `refused` promises that nothing was changed, so it becomes `failed` once something was. */
export function afterChange(
  cause: unknown,
  { steps, dryRun }: Operation,
  note: string,
  details: Record<string, unknown>,
): QuorateError {
  const known = cause instanceof QuorateError ? cause : undefined;
  const changed = !dryRun && (steps.has("add") || steps.has("remove"));
  const kind = !known || (known.kind === "refused" && changed) ? "failed" : known.kind;
  return new QuorateError(kind, `${messageOf(cause)}. ${note}`, { cause, details: { ...known?.details, ...details } });
}
