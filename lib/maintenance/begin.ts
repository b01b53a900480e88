import type { ListedView, MemberView } from "../cluster/view.ts";
import type { DrainResult } from "../coordination/drain.ts";
import type { Operation } from "../coordination/operation.ts";
import { MAINTENANCE, type Reservation } from "../coordination/records.ts";
import { TakeOut } from "../coordination/take-out.ts";
import { type Member, removedMeanwhile } from "../core/member.ts";

export interface BeginOptions {
  holder: string;
  reason?: string;
  /** This process does the work itself. */
  running?: boolean;
  allowOutage: boolean;
  allowFailingClients: boolean;
  despiteNospace?: boolean;
  /** Stands in for the reservation, on every view on which an alarm lets none be written. */
  checkUnreserved?: (view: ListedView) => void;
  force: boolean;
  /** The node's commands have `--allow-outage` for all that they let an operator accept. */
  noForceFlag?: boolean;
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
  const { holder, reason, allowOutage, allowFailingClients, despiteNospace, force, noForceFlag } = options;
  const claim = { member, operation: MAINTENANCE, standing: true, running: options.running, holder, reason };
  await using takeOut = new TakeOut(operation, claim, {
    act: "stop",
    id: member.id,
    allowOutage,
    allowFailingClients,
    despiteNospace,
    force,
    noForceFlag,
  }, {
    check(view, turn): void {
      if (turn.state === "free" && turn.alarm) options.checkUnreserved?.(view);
    },
  });
  const { claimant } = takeOut;
  const outcome = await operation.repeat((view) => takeOut.advance(view)).finally(() => {
    if (operation.dryRun) claimant.leave();
  });
  if (outcome.state !== "ready") throw removedMeanwhile(member);
  const { newLeader, drained = { acknowledged: [], silent: [] } } = takeOut;
  const { resumed, token } = claimant;
  const reservation = claimant.reservation && { ...claimant.reservation, token };
  claimant.leave();
  const changed = operation.dryRun ? !resumed : (reservation !== undefined && !resumed) || newLeader !== undefined;
  return { ...drained, member: outcome.member, reservation, newLeader, changed };
}
