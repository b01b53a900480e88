import { throughQuorum } from "../cluster/any-member.ts";
import type { Cluster } from "../cluster/cluster.ts";
import { drainMember, type DrainResult } from "../cluster/drain.ts";
import { moveLeadership } from "../cluster/leader.ts";
import { findQuorum } from "../cluster/observe.ts";
import type { Reservation } from "../cluster/records.ts";
import { readStoredReservation, requireSame } from "../cluster/reservation.ts";
import type { ClusterView } from "../cluster/view.ts";
import type { Member } from "../core/member.ts";
import type { Reporting } from "../sys/progress.ts";

export interface Vacated extends DrainResult {
  /** Set when leadership was moved. */
  newLeader?: Member;
}

/** Vacating can take seconds. Gives a view from after it, and refuses if the reservation has gone meanwhile. */
export async function lookAgain(
  cluster: Cluster,
  reservation: Reservation | undefined,
  signal: AbortSignal,
): Promise<ClusterView> {
  const view = await findQuorum(cluster, signal);
  if (reservation) {
    const options = { signal, avoidId: reservation.memberId };
    requireSame(reservation, await throughQuorum(cluster, options, (client) => readStoredReservation(client, options)));
  }
  return view;
}

/** Takes the clients, and then leadership, away from the reserved member. `prefer` names successors to try first. */
export async function vacate(
  cluster: Cluster,
  subject: { view: ClusterView; member: Member; reservation: Reservation | undefined; prefer?: string[] },
  reporting: Reporting,
): Promise<Vacated> {
  const { view, member, reservation, prefer } = subject;
  const drained = await drainMember(cluster, reservation, reporting);
  if (!view.members.some(({ id, up }) => up && id !== member.id)) return drained;
  const { to, changed } = await moveLeadership(cluster, { off: member.id, prefer }, reporting);
  return { ...drained, newLeader: changed ? to : undefined };
}
