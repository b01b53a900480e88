import type { ListedView, MemberView } from "../cluster/view.ts";
import type { DrainResult } from "../coordination/drain.ts";
import type { Operation } from "../coordination/operation.ts";
import { MAINTENANCE, type Reservation } from "../coordination/records.ts";
import { describeFailingClients, listProxies } from "../coordination/registry.ts";
import { TakeOut } from "../coordination/take-out.ts";
import { QuorateError } from "../core/errors.ts";
import { type Member, removedMeanwhile } from "../core/member.ts";

export interface BeginOptions {
  holder: string;
  reason?: string;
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
  const { holder, reason, allowOutage, despiteNospace, force, noForceFlag } = options;
  const claim = { member, operation: MAINTENANCE, standing: true, holder, reason };
  await using takeOut = new TakeOut(operation, claim, {
    act: "stop",
    id: member.id,
    allowOutage,
    despiteNospace,
    force,
    noForceFlag,
  }, {
    check(view, turn): void {
      if (turn.state === "free" && turn.alarm) options.checkUnreserved?.(view);
    },
  });
  const { claimant } = takeOut;
  const outcome = await operation.repeat(async (view) => {
    // On every round, since it is often the drain that first sends clients to the member that has just restarted.
    await refuseWhileClientsFail(operation, view, member, options);
    return await takeOut.advance(view);
  }).finally(() => {
    if (operation.dryRun) claimant.leave();
  });
  if (outcome.state !== "ready") throw removedMeanwhile(member);
  const { newLeader, drained = { acknowledged: [], silent: [] } } = takeOut;
  const { reservation, resumed } = claimant;
  claimant.leave();
  const changed = operation.dryRun ? !resumed : (reservation !== undefined && !resumed) || newLeader !== undefined;
  return { ...drained, member: outcome.member, reservation, newLeader, changed };
}

/** A member that clients cannot use is no replacement for this one. Its own maintenance is the cure, and is allowed. */
async function refuseWhileClientsFail(
  { cluster, signal, once }: Operation,
  { members }: ListedView,
  member: Member,
  { force, allowFailingClients, noForceFlag }: BeginOptions,
): Promise<void> {
  for (const proxy of await listProxies(cluster.anyClient(member.id), { signal })) {
    const risk = describeFailingClients(proxy, members.filter(({ id }) => id !== member.id));
    if (!risk) continue;
    if (!force && !allowFailingClients) {
      const flag = noForceFlag ? "--allow-outage" : "--allow-failing-clients";
      throw new QuorateError("refused", `${risk}; check the certificates and that proxy's log, or give ${flag}`);
    }
    once.warn(risk);
  }
}
