import type { MemberView } from "../cluster/view.ts";
import type { DrainResult } from "../coordination/drain.ts";
import type { Operation } from "../coordination/operation.ts";
import type { Reservation } from "../coordination/records.ts";
import { TakeOut } from "../coordination/take-out.ts";
import { type Member, removedMeanwhile } from "../core/member.ts";

export interface BeginOptions {
  holder: string;
  reason?: string;
  allowOutage: boolean;
  force: boolean;
}

export interface Begun extends DrainResult {
  /** As last seen. */
  member: MemberView;
  /** Absent in a dry run, and when forced under an alarm. */
  reservation?: Reservation;
  /** Set when leadership was moved. */
  newLeader?: Member;
  changed: boolean;
}

/** Gets the right to stop a member. If it throws, a reservation that it took has been given back. */
export async function beginMaintenance(operation: Operation, member: Member, options: BeginOptions): Promise<Begun> {
  const { holder, reason, allowOutage, force } = options;
  const claim = { member, operation: "maintenance", standing: true, holder, reason };
  await using takeOut = new TakeOut(operation, claim, { act: "stop", id: member.id, allowOutage, force });
  const { claimant } = takeOut;
  const outcome = await operation.repeat((view) => takeOut.advance(view)).finally(() => {
    if (operation.dryRun) claimant.leave();
  });
  if (outcome.state !== "ready") throw removedMeanwhile(member);
  const { newLeader, drained = { acknowledged: [], silent: [] } } = takeOut;
  const { reservation, resumed } = claimant;
  claimant.leave();
  const changed = operation.dryRun ? !resumed : (reservation !== undefined && !resumed) || newLeader !== undefined;
  return { ...drained, member: outcome.member, reservation, newLeader, changed };
}
