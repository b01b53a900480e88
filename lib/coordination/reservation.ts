import type { Cluster } from "../cluster/cluster.ts";
import type { ClusterView } from "../cluster/view.ts";
import { QuorateError } from "../core/errors.ts";
import { type Member, memberLabel } from "../core/member.ts";
import { printable, quote, shellWord } from "../core/text.ts";
import type { EtcdClient } from "../etcd/client.ts";
import { lastChangedAt, range, txn, wireRange } from "../etcd/kv.ts";
import { isNospace } from "../etcd/maintenance.ts";
import type { Logger } from "../sys/log.ts";
import { parseReservation, type Reservation, RESERVATION_FORMAT, RESERVATION_KEY } from "./records.ts";

/** Somebody else holds the reservation. */
export class Reserved extends QuorateError {
  constructor(readonly reservation: Reservation) {
    const { memberId, lease } = reservation;
    const remedy = lease !== undefined || memberId === undefined
      ? "it ends with that command"
      : reservation.holder === nodeHolder(memberId)
      ? "it ends when that node serves again"
      : `when that work is done, run: ${endCommand(reservation)}`;
    super("refused", `${describeReservation(reservation)}; ${remedy}`);
  }
}

/** A managed node, by its member's ID, since the restart may be for a new name. */
export function nodeHolder(memberId: string): string {
  return `node-${memberId}`;
}

export function endCommand({ memberId, holder }: Pick<Reservation, "memberId" | "holder">): string {
  return `quorate maintenance end ${memberId} --holder ${printable(shellWord(holder))}`;
}

export function warnStillReserved(reservation: Reservation, log: Logger): void {
  log.warn(`the reservation still stands; once the member is well, run: ${endCommand(reservation)}`);
}

/** "m1 (8e9e05c5) is reserved by node-1 for maintenance since 2026-01-01T03:00:00Z ("new kernel")" */
export function describeReservation({ memberId, memberName, holder, operation, since, reason }: Reservation): string {
  const member = memberId === undefined ? memberName : memberLabel({ id: memberId, name: memberName });
  const why = reason === "" ? "" : ` (${quote(reason)})`;
  return printable(`${member} is reserved by ${holder} for ${operation} since ${since}${why}`);
}

/** A reservation is void once its member has left the list, and in a cluster restored under another ID. */
export function isVoid(
  { clusterId, memberId }: Reservation,
  view: { clusterId?: string; members: Pick<Member, "id">[] },
): boolean {
  return clusterId !== view.clusterId || (memberId !== undefined && !view.members.some(({ id }) => id === memberId));
}

export interface ReadReservationOptions {
  signal: AbortSignal;
  /** Read the member's own copy, which needs no quorum. Default: false. */
  serializable?: boolean;
}

/** The reservation in force: a void one reads as none. One call, with no retry. */
export async function readReservation(
  client: EtcdClient,
  view: ClusterView,
  options: ReadReservationOptions,
): Promise<Reservation | undefined> {
  const stored = await readStoredReservation(client, options);
  return stored && !isVoid(stored, view) ? stored : undefined;
}

/** Like `readReservation`, but gives a void one too. */
export async function readStoredReservation(
  client: EtcdClient,
  { signal, serializable }: ReadReservationOptions,
): Promise<Reservation | undefined> {
  const { kvs: [kv] } = await range(client, { key: RESERVATION_KEY, serializable }, { signal });
  return kv && parseReservation(kv);
}

/** Deletes this reservation, and never a later one. */
export function releaseReservation(
  cluster: Cluster,
  { token, memberId }: Pick<Reservation, "token" | "memberId">,
  signal: AbortSignal,
): Promise<boolean> {
  return deleteReservationIf(cluster, (stored) => stored.token === token, { signal, avoidId: memberId });
}

/** Undoes a renewal that still has `token`, so that the earlier work can release its reservation again. */
export function restoreReservation(
  cluster: Cluster,
  token: string,
  earlier: Reservation,
  signal: AbortSignal,
): Promise<boolean> {
  return changeReservationIf(cluster, (stored) => stored.token === token, async (client, stored) => {
    const restored = { ...stored, token: earlier.token, boot: earlier.boot, runner: earlier.runner };
    return await writeReservation(client, restored, signal) !== undefined;
  }, { signal, avoidId: earlier.memberId });
}

/** Writes the reservation, if the key is still as it was read. Gives it with its new revision. */
export async function writeReservation(
  client: EtcdClient,
  { revision, lease, ...record }: Reservation,
  signal: AbortSignal,
): Promise<Reservation | undefined> {
  const { succeeded, header } = await txn(client, {
    when: [lastChangedAt(RESERVATION_KEY, revision)],
    then: [{ put: { key: RESERVATION_KEY, value: RESERVATION_FORMAT.encode(record), lease } }],
  }, { signal });
  return succeeded ? { ...record, revision: header.revision, lease } : undefined;
}

/** After a member's removal: deletes its reservation, whoever holds it. True if there was one. */
export function clearReservationOf(cluster: Cluster, memberId: string, signal: AbortSignal): Promise<boolean> {
  return deleteReservationIf(cluster, (stored) => stored.memberId === memberId, { signal, avoidId: memberId });
}

function deleteReservationIf(
  cluster: Cluster,
  matches: (stored: Reservation) => boolean,
  options: { signal: AbortSignal; avoidId?: string },
): Promise<boolean> {
  const remove: Change = (client, { revision }) => deleteReservationAt(client, revision, options.signal);
  return changeReservationIf(cluster, matches, remove, options);
}

/** False if the key has changed since it was read. */
type Change = (client: EtcdClient, stored: Reservation) => Promise<boolean>;

function changeReservationIf(
  cluster: Cluster,
  matches: (stored: Reservation) => boolean,
  change: Change,
  options: { signal: AbortSignal; avoidId?: string },
): Promise<boolean> {
  let found = false;
  return cluster.call(async (client) => {
    for (;;) {
      const stored = await readStoredReservation(client, options);
      if (!stored || !matches(stored)) return found;
      found = true;
      if (await change(client, stored)) return true;
    }
  }, { ...options, patient: true });
}

/** Deletes whatever the key holds, if it was last written at this revision. */
export async function deleteReservationAt(client: EtcdClient, revision: number, signal: AbortSignal): Promise<boolean> {
  const key = RESERVATION_KEY;
  try {
    return (await txn(client, { when: [lastChangedAt(key, revision)], then: [{ delete: { key } }] }, { signal }))
      .succeeded;
  } catch (error) {
    if (!isNospace(error)) throw error;
    // A full etcd 3.4 refuses every transaction. But then nobody can write the key either, so a look is enough.
    if ((await range(client, { key }, { signal })).kvs[0]?.modRevision !== revision) return false;
    await client.rpc({ signal }).kv.deleteRange(wireRange({ key }));
    return true;
  }
}
