import { hostname } from "node:os";
import { QuorateError } from "../core/errors.ts";
import { type Member, memberLabel } from "../core/member.ts";
import { printable, quote, shellWord } from "../core/text.ts";
import { formatTime } from "../core/units.ts";
import { isNospace } from "../etcd/alarm.ts";
import type { EtcdClient } from "../etcd/client.ts";
import { range, txn, wireRange } from "../etcd/kv.ts";
import { grantLease, renewLease, revokeLease } from "../etcd/lease.ts";
import type { Logger } from "../sys/log.ts";
import { rest, type Scope, scope } from "../sys/time.ts";
import { throughQuorum, tidyUp } from "./any-member.ts";
import type { Cluster } from "./cluster.ts";
import { encodeRecord, parseReservation, type Reservation, RESERVATION_KEY } from "./records.ts";
import type { ClusterView } from "./view.ts";

const LEASE_SECONDS = 15;
const RENEW_EVERY_MS = 2000;

export interface Claim {
  /** The member that will be stopped or removed. One that is yet to be added has only a name. */
  member: { id?: string; name: string };
  /** The command, as others will see it: "member remove". */
  operation: string;
  /** Default: the host name. */
  holder?: string;
  reason?: string;
}

export interface ReserveOptions {
  signal: AbortSignal;
  log: Logger;
  /** Under NOSPACE, go on without a reservation once nobody else has one. Default: false, which is exit 9. */
  force?: boolean;
  /** Called each time somebody else is found to hold it. Throw to stop waiting. */
  onBusy?: (reservation: Reservation) => void;
}

/** Somebody else holds the reservation. */
export class Reserved extends QuorateError {
  constructor(readonly reservation: Reservation) {
    const { memberId, lease } = reservation;
    const remedy = lease !== undefined || memberId === undefined
      ? "it ends with that command"
      : `when that work is done, run: ${endCommand(reservation)}`;
    super("refused", `${describeReservation(reservation)}; ${remedy}`);
  }
}

export function endCommand({ memberId, holder }: Pick<Reservation, "memberId" | "holder">): string {
  return `quorate maintenance end ${memberId} --holder ${printable(shellWord(holder))}`;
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

/** The reservation in force: a void one reads as none. One call, with no retry; see `anyClient` for `client`. */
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

export interface Taken {
  /** Absent when NOSPACE let nothing be written and `force` was set. */
  reservation?: Reservation;
  /** False when this holder already had it for this member. Only one without a lease is ever resumed. */
  fresh: boolean;
}

/** Whether a claim without a lease resumes this reservation. */
export function resumes(claim: Claim, reservation: Reservation): boolean {
  return reservation.lease === undefined && reservation.memberId === claim.member.id &&
    reservation.holder === (claim.holder ?? hostname());
}

/**
 * Waits for the turn, and takes the reservation without a lease: it stands until `releaseReservation`.
 * At the deadline the error is `refused` and names the holder. A lock alone proves nothing: check quorum afterwards.
 */
export function takeReservation(cluster: Cluster, claim: Claim, options: ReserveOptions): Promise<Taken> {
  return take(cluster, claim, false, options);
}

async function take(cluster: Cluster, claim: Claim, leased: boolean, options: ReserveOptions): Promise<Taken> {
  const { signal, log } = options;
  const token = crypto.randomUUID();
  let announced: string | undefined;
  let sent = false;
  const busy = (other: Reservation): Reserved => {
    options.onBusy?.(other);
    if (announced !== other.token) log.info(`waiting: ${describeReservation(other)}`);
    announced = other.token;
    return new Reserved(other);
  };
  const attempt = async (client: EtcdClient, view: ClusterView & { clusterId: string }): Promise<Taken> => {
    const stored = await readStoredReservation(client, { signal });
    if (stored?.token === token) return { reservation: stored, fresh: true };
    if (stored && !isVoid(stored, await listAfter(stored, view))) {
      if (!leased && resumes(claim, stored)) return { reservation: stored, fresh: false };
      throw busy(stored);
    }
    const lease = leased ? await grantLease(client, LEASE_SECONDS, { signal }) : undefined;
    const record = {
      token,
      clusterId: view.clusterId,
      memberId: claim.member.id,
      memberName: claim.member.name,
      operation: claim.operation,
      holder: claim.holder ?? hostname(),
      reason: claim.reason ?? "",
      since: formatTime(Date.now()),
      drain: false,
    };
    sent = true;
    const { succeeded, header } = await txn(client, {
      when: [{ key: RESERVATION_KEY, field: "modRevision", is: "=", value: stored?.revision ?? 0 }],
      then: [{ put: { key: RESERVATION_KEY, value: encodeRecord(record), lease } }],
    }, { signal });
    if (succeeded) return { reservation: { ...record, revision: header.revision, lease }, fresh: true };
    if (lease !== undefined) await revokeLease(client, lease, { signal });
    return await attempt(client, view);
  };
  // A list that is older than the reservation may lack a member that has just been added.
  const listAfter = (stored: Reservation, view: ClusterView): Promise<ClusterView> =>
    isVoid(stored, view)
      ? throughQuorum(cluster, { signal }, (_, fresh) => Promise.resolve(fresh))
      : Promise.resolve(view);
  try {
    const alsoWhen = (error: unknown): boolean => error instanceof Reserved;
    return await throughQuorum(cluster, { signal, avoidId: claim.member.id, alsoWhen }, attempt);
  } catch (error) {
    // etcd can apply the very write that it answers with NOSPACE, as it can one whose reply was lost.
    const memberId = claim.member.id;
    if (sent && !await tidyUp((signal) => releaseReservation(cluster, { token, memberId }, signal)) && !leased) {
      log.warn('the reservation may have been written; once the cluster answers, see "quorate maintenance list"');
    }
    if (!isNospace(error)) throw error;
    if (!options.force) throw noSpaceForReservation();
    log.warn("NOSPACE lets no reservation be written: other commands are not kept out, and no proxy is drained");
    return { fresh: true };
  }
}

export function noSpaceForReservation(): QuorateError {
  return new QuorateError(
    "read-only",
    'a NOSPACE alarm lets no reservation be written; run "quorate recover nospace", or give --force to go on without one',
  );
}

/** Refuses unless `stored` is still the reservation that was taken. */
export function requireSame(taken: Reservation, stored: Reservation | undefined): Reservation {
  if (stored?.token === taken.token) return stored;
  throw new ReleasedMeanwhile("refused", "the reservation has been released meanwhile; run the command again");
}

export class ReleasedMeanwhile extends QuorateError {}

/** Deletes this reservation, and never a later one. */
export function releaseReservation(
  cluster: Cluster,
  { token, memberId }: Pick<Reservation, "token" | "memberId">,
  signal: AbortSignal,
): Promise<boolean> {
  return deleteReservationIf(cluster, (stored) => stored.token === token, { signal, avoidId: memberId });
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
  let found = false;
  return throughQuorum(cluster, options, async (client) => {
    for (;;) {
      const stored = await readStoredReservation(client, options);
      if (!stored || !matches(stored)) return found;
      found = true;
      if (await deleteReservationAt(client, stored.revision, options.signal)) return true;
    }
  });
}

/** Deletes whatever the key holds, if it was last written at this revision. */
export async function deleteReservationAt(client: EtcdClient, revision: number, signal: AbortSignal): Promise<boolean> {
  const key = RESERVATION_KEY;
  try {
    const when = [{ key, field: "modRevision", is: "=", value: revision } as const];
    return (await txn(client, { when, then: [{ delete: { key } }] }, { signal })).succeeded;
  } catch (error) {
    if (!isNospace(error)) throw error;
    // A full etcd 3.4 refuses every transaction. But then nobody can write the key either, so a look is enough.
    if ((await range(client, { key }, { signal })).kvs[0]?.modRevision !== revision) return false;
    await client.rpc({ signal }).kv.deleteRange(wireRange({ key }));
    return true;
  }
}

export interface Held {
  /** Absent when NOSPACE let nothing be written and `force` was set. */
  reservation?: Reservation;
  /** Aborts with the command's signal, and when the lease is lost. */
  signal: AbortSignal;
}

/**
 * Waits for the turn, runs `work` under a leased reservation, and releases it whatever happens. After a kill, the lease
 * does that within 15 s. `work` must check quorum afresh. Nobody is drained until it calls `drainMember`.
 */
export async function withReservation<T>(
  cluster: Cluster,
  claim: Claim,
  options: ReserveOptions,
  work: (held: Held) => Promise<T>,
): Promise<T> {
  const { reservation } = await take(cluster, claim, true, options);
  const lease = reservation?.lease;
  if (lease === undefined) return await work({ signal: options.signal });
  const avoidId = claim.member.id;
  using held = scope(options.signal);
  const renewing = keepLease(cluster, lease, avoidId, held);
  try {
    return await work({ reservation, signal: held.signal });
  } finally {
    held.abort();
    await renewing;
    const released = await tidyUp((signal) =>
      throughQuorum(cluster, { signal, avoidId }, (client) => revokeLease(client, lease, { signal }))
    );
    if (!released) options.log.warn(`the reservation could not be released; it expires in ${LEASE_SECONDS}s`);
  }
}

async function keepLease(cluster: Cluster, lease: string, avoidId: string | undefined, held: Scope): Promise<void> {
  while (await rest(RENEW_EVERY_MS, held.signal)) {
    using limit = scope(held.signal, LEASE_SECONDS * 1000 - 2 * RENEW_EVERY_MS);
    const { signal } = limit;
    const renew = (client: EtcdClient): Promise<boolean> => renewLease(client, lease, { signal });
    if (await throughQuorum(cluster, { signal, avoidId }, renew).catch(() => false)) continue;
    const message = "the reservation was lost, because its lease could not be renewed; run the command again";
    held.abort(new QuorateError("unavailable", message));
  }
}
