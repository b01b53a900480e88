import type { ClusterView, MemberView } from "../cluster/view.ts";
import { QuorateError } from "../core/errors.ts";
import { type Member, memberLabel } from "../core/member.ts";
import { afterStopping } from "../core/quorum.ts";
import { plural } from "../core/text.ts";

export interface StopPermissions {
  /** Accepts that a cluster of one or two voters has none to spare, and nothing else. */
  allowOutage: boolean;
  force: boolean;
}

export function memberIn(view: ClusterView, member: Pick<Member, "id" | "name">): MemberView {
  const found = view.members.find(({ id }) => id === member.id);
  if (!found) throw new QuorateError("not-found", `${memberLabel(member)} has been removed from the cluster`);
  return found;
}

/** Refuses unless the cluster can do without this member. If it was permitted anyway, says what that costs. */
export function checkStop(view: ClusterView, member: Member, permitted: StopPermissions): string | undefined {
  const { safe, voters, up, needed } = afterStopping(view.members, member.id);
  if (safe || member.learner) return undefined;
  if (voters <= 2) {
    const outage = `with ${plural(voters, "voter")}, the cluster serves nobody while ${memberLabel(member)} is out`;
    if (permitted.allowOutage || permitted.force) return outage;
    throw new QuorateError("refused", `${outage}; give --allow-outage to accept that`);
  }
  const down = view.members.filter((other) => !other.learner && !other.up && other.id !== member.id)
    .map((other) => `${memberLabel(other)}: ${other.problem}`).join("; ");
  const risk = `without ${memberLabel(member)} only ${up} of ${voters} voters are up, and quorum needs ${needed}`;
  if (permitted.force) return `${risk}, so the cluster serves nobody meanwhile (${down})`;
  throw new QuorateError("refused", `${risk} (${down}); bring them back first, or give --force to accept an outage`);
}

/** It lists the members but gives no status, which needs the database: that is how a defragmentation looks. */
export function seemsDefragmenting(member: MemberView): boolean {
  return !member.learner && !member.up && member.list !== undefined && member.status === undefined;
}
