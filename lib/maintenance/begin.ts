import { anyClient, tidyUp } from "../cluster/any-member.ts";
import type { Cluster } from "../cluster/cluster.ts";
import { requireStatusRights } from "../cluster/leader.ts";
import type { Reservation } from "../cluster/records.ts";
import {
  endCommand,
  noSpaceForReservation,
  readReservation,
  ReleasedMeanwhile,
  releaseReservation,
  Reserved,
  resumes,
  takeReservation,
} from "../cluster/reservation.ts";
import type { ClusterView, MemberView } from "../cluster/view.ts";
import { voterCount } from "../core/quorum.ts";
import type { Reporting } from "../sys/progress.ts";
import { observeSettled } from "./member-waits.ts";
import { checkStop, memberIn, type StopPermissions } from "./stop-check.ts";
import { lookAgain, vacate, type Vacated } from "./vacate.ts";

export interface BeginOptions extends Reporting, StopPermissions {
  holder: string;
  reason?: string;
  dryRun: boolean;
}

export interface Begun extends Vacated {
  /** As last seen. */
  member: MemberView;
  /** Absent in a dry run, and when forced under NOSPACE. */
  reservation?: Reservation;
  changed: boolean;
}

/** Gets the right to stop a member. If it throws, a reservation that it took has been given back. */
export async function beginMaintenance(
  cluster: Cluster,
  first: ClusterView,
  member: MemberView,
  options: BeginOptions,
): Promise<Begun> {
  const { signal, log, holder, reason, force } = options;
  const claim = { member, operation: "maintenance", holder, reason };
  // No turn would change this answer. Otherwise the member that is down may be the one whose turn it is.
  if (voterCount(first.members) <= 2) checkStop(first, member, options);
  if (voterCount(first.members) > 1) requireStatusRights(first);

  if (options.dryRun) {
    const standing = await readReservation(anyClient(first), first, { signal });
    if (standing && !resumes(claim, standing)) throw new Reserved(standing);
    if (!standing && !force && first.alarms.some(({ type }) => type === "NOSPACE")) throw noSpaceForReservation();
    const risk = checkStop(first, member, options);
    if (risk) log.warn(risk);
    return { member, changed: !standing, acknowledged: [], silent: [] };
  }

  const { reservation, fresh } = await takeReservation(cluster, claim, options);
  try {
    const view = await observeSettled(cluster, options, { force, exceptId: member.id });
    checkStop(view, memberIn(view, member), options);
    const vacated = await vacate(cluster, { view, member, reservation }, options);
    const last = await lookAgain(cluster, reservation, signal);
    const risk = checkStop(last, memberIn(last, member), options);
    if (risk) log.warn(risk);
    const changed = (fresh && reservation !== undefined) || vacated.newLeader !== undefined;
    return { ...vacated, member: memberIn(last, member), reservation, changed };
  } catch (error) {
    if (error instanceof ReleasedMeanwhile) throw error;
    if (reservation && !(fresh && await tidyUp((signal) => releaseReservation(cluster, reservation, signal)))) {
      warnStillReserved(reservation, options);
    }
    throw error;
  }
}

export function warnStillReserved(reservation: Reservation, { log }: Pick<Reporting, "log">): void {
  log.warn(`the reservation still stands; once the member is well, run: ${endCommand(reservation)}`);
}
