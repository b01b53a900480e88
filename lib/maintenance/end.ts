import { throughQuorum } from "../cluster/any-member.ts";
import type { Cluster } from "../cluster/cluster.ts";
import { findQuorum } from "../cluster/observe.ts";
import { RESERVATION_KEY, UnreadableReservation } from "../cluster/records.ts";
import {
  deleteReservationAt,
  describeReservation,
  endCommand,
  isVoid,
  readStoredReservation,
  releaseReservation,
} from "../cluster/reservation.ts";
import type { MemberView } from "../cluster/view.ts";
import { isKind, QuorateError } from "../core/errors.ts";
import { type Member, memberLabel } from "../core/member.ts";
import { range } from "../etcd/kv.ts";
import type { Reporting } from "../sys/progress.ts";
import { awaitCaughtUp } from "./member-waits.ts";
import { memberIn } from "./stop-check.ts";

export interface EndOptions extends Reporting {
  holder: string;
  /** Do not wait for the member, and release whoever holds it. */
  force: boolean;
  dryRun: boolean;
}

/** Waits until the member serves and has caught up, and releases its reservation. False if it had none. */
export async function endMaintenance(cluster: Cluster, member: Member, options: EndOptions): Promise<boolean> {
  const { signal, log, force, dryRun } = options;
  let found;
  try {
    found = await throughQuorum(cluster, { signal }, async (client, view) => {
      const stored = await readStoredReservation(client, { signal });
      return stored?.memberId === member.id ? { reservation: stored, lapsed: isVoid(stored, view) } : undefined;
    });
  } catch (error) {
    if (!force || !(error instanceof UnreadableReservation)) throw error;
    return dryRun || await clearUnreadable(cluster, signal);
  }
  if (!found) return false;
  const { reservation, lapsed } = found;
  if (reservation.lease !== undefined) {
    const message = `${describeReservation(reservation)}; that ends with its command, or soon after that is killed`;
    if (force) throw new QuorateError("refused", message);
    log.info(message);
    return false;
  }
  if (!lapsed && !force && reservation.holder !== options.holder) {
    throw new QuorateError(
      "refused",
      `${describeReservation(reservation)}; if that work is done, run: ${endCommand(reservation)}`,
    );
  }
  if (dryRun) {
    if (!lapsed && !force) requireBack(memberIn(await findQuorum(cluster, signal), member));
    return true;
  }
  if (!lapsed && !force) {
    await awaitCaughtUp(cluster, member, options).catch((error) => {
      if (isKind(error, "not-found")) return;
      log.warn("the reservation still stands; --force releases it without waiting for the member");
      throw error;
    });
  }
  return await releaseReservation(cluster, reservation, signal);
}

function requireBack(member: MemberView): void {
  if (member.problem === undefined) return;
  throw new QuorateError("unavailable", `${memberLabel(member)} is not back: ${member.problem}`);
}

function clearUnreadable(cluster: Cluster, signal: AbortSignal): Promise<boolean> {
  return throughQuorum(cluster, { signal }, async (client) => {
    const { kvs: [kv] } = await range(client, { key: RESERVATION_KEY }, { signal });
    // Read second, so that a reservation taken meanwhile is never the one deleted.
    const unreadable = await readStoredReservation(client, { signal }).then(() => false, (error) => {
      if (error instanceof UnreadableReservation) return true;
      throw error;
    });
    return kv !== undefined && unreadable && await deleteReservationAt(client, kv.modRevision, signal);
  });
}
