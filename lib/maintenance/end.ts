import { type Cluster, NotYet } from "../cluster/cluster.ts";
import type { ClusterView, MemberView } from "../cluster/view.ts";
import { type Reservation, UnreadableReservation } from "../coordination/records.ts";
import {
  deleteReservationAt,
  describeReservation,
  endCommand,
  isVoid,
  readStoredReservation,
  releaseReservation,
} from "../coordination/reservation.ts";
import { QuorateError } from "../core/errors.ts";
import { type Member, memberLabel, unmistakableId } from "../core/member.ts";
import type { Reporting } from "../sys/log.ts";

export interface EndOptions extends Reporting {
  holder: string;
  /** Do not wait for the member, and release whoever holds it. */
  force: boolean;
  dryRun: boolean;
}

type Subject = Pick<Member, "id" | "name">;

/**
 * Whom a reference that is not in the list stands for: a full hex ID has been removed, and the reservation may name a
 * member that has left or is yet to be added. Anything else is more likely a mistyped name.
 */
export async function unlistedSubject(cluster: Cluster, reference: string = ""): Promise<Subject | undefined> {
  const id = unmistakableId(reference);
  if (id !== undefined) return { id, name: "" };
  const stored = await readStored(cluster).catch((error) => {
    if (!(error instanceof UnreadableReservation)) throw error;
  });
  return stored && stored.memberName === reference.trim()
    ? { id: stored.memberId ?? "", name: stored.memberName }
    : undefined;
}

function readStored(cluster: Cluster): Promise<Reservation | undefined> {
  return cluster.call((client) => readStoredReservation(client, cluster), { patient: true });
}

/** Waits until the member serves and has caught up, and releases its reservation. False if it had none. */
export async function endMaintenance(cluster: Cluster, member: Subject, options: EndOptions): Promise<boolean> {
  const { signal, log, force, dryRun } = options;
  let reservation: Reservation | undefined;
  try {
    reservation = await readStored(cluster);
  } catch (error) {
    if (!force || !(error instanceof UnreadableReservation)) throw error;
    return dryRun ||
      await cluster.call((client) => deleteReservationAt(client, error.revision, signal), { patient: true });
  }
  if (!reservation) return false;
  const { memberId, memberName, lease, holder } = reservation;
  if (memberId === undefined ? memberName !== member.name : memberId !== member.id) return false;
  const description = describeReservation(reservation);
  if (force && lease !== undefined) log.warn(`${description}; if that command still runs, it stops at its next step`);
  if (!force && lease !== undefined) {
    log.info(`${description}; that ends with its command, or soon after that is killed`);
    return false;
  }
  if (!force && !isVoid(reservation, cluster.view)) {
    if (holder !== options.holder) {
      throw new QuorateError("refused", `${description}; if that work is done, run: ${endCommand(reservation)}`);
    }
    if (dryRun) requireBack((await cluster.open()).members.find(({ id }) => id === member.id));
    else {
      options.log.info(`waiting for ${memberLabel(member)} to serve and catch up`);
      await awaitCaughtUp(cluster, member, options).catch((error) => {
        log.warn("the reservation still stands; --force releases it without waiting for the member");
        throw error;
      });
    }
  }
  return dryRun || await releaseUnlessRenewed(cluster, reservation, signal);
}

/** False if somebody else has released it. It refuses if its holder has begun again, for other work. */
export async function releaseUnlessRenewed(
  cluster: Cluster,
  reservation: Reservation,
  signal: AbortSignal,
): Promise<boolean> {
  if (await releaseReservation(cluster, reservation, signal)) return true;
  const later = await readStored(cluster);
  if (!later || later.memberId !== reservation.memberId || later.lease !== undefined) return false;
  const member = memberLabel({ id: later.memberId ?? "", name: later.memberName });
  const remedy = `when that work is done, run: ${endCommand(later)}`;
  throw new QuorateError("refused", `${member} has been reserved again meanwhile, and stays so; ${remedy}`);
}

function requireBack(member: MemberView | undefined): void {
  if (member?.problem === undefined) return;
  throw new QuorateError("unavailable", `${memberLabel(member)} is not back: ${member.problem}`);
}

/**
 * Waits, through any outage, until the member serves and has caught up, or has been removed. A voter's quorum read
 * proves both. A learner must reach the index that the others had when the wait began.
 */
export function awaitCaughtUp(
  cluster: Cluster,
  member: Subject,
  { signal, progress }: Reporting,
): Promise<MemberView | undefined> {
  let wantedIndex: number | undefined;
  const enough = (view: ClusterView): boolean =>
    view.members.some(({ id, up, direct, status }) => id === member.id && up && direct && status !== undefined);
  progress.show(`waiting for ${memberLabel(member)} to serve and catch up`);
  return cluster.until(({ members }) => {
    const found = members.find(({ id }) => id === member.id);
    wantedIndex ??= Math.max(1, ...members.map((other) => other.status?.raftAppliedIndex ?? 0));
    const follows = found?.status?.leaderId !== undefined && found.status.raftAppliedIndex >= wantedIndex;
    if (!found || (found.learner ? follows : found.up)) return found;
    throw new NotYet("unavailable", `${memberLabel(member)} is not back: ${found.problem ?? "it has not caught up"}`);
  }, { signal, enough });
}
