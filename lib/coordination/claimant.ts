import { hostname } from "node:os";
import { type Cluster, NotYet } from "../cluster/cluster.ts";
import type { ListedView } from "../cluster/view.ts";
import { QuorateError } from "../core/errors.ts";
import { formatTime } from "../core/units.ts";
import type { EtcdClient } from "../etcd/client.ts";
import { Lease } from "../etcd/lease.ts";
import { isNospace } from "../etcd/maintenance.ts";
import { listMembers } from "../etcd/membership.ts";
import { bootId } from "../sys/boot.ts";
import type { Logger } from "../sys/log.ts";
import { processMark, runsHere } from "../sys/processes.ts";
import { type Scope, scope, tidyUp } from "../sys/time.ts";
import type { Reservation } from "./records.ts";
import {
  describeReservation,
  isVoid,
  nodeHolder,
  readStoredReservation,
  releaseReservation,
  Reserved,
  restoreReservation,
  warnStillReserved,
  writeReservation,
} from "./reservation.ts";
import { freeTurn, type Turn } from "./situation.ts";

const LEASE_SECONDS = 15;
const RENEW_EVERY_MS = 2000;

export interface Claim {
  /** The member that will be stopped or removed. One that is yet to be added has only a name. */
  member: { id?: string; name: string };
  /** The command, as others will see it: "member remove". */
  operation: string;
  /** It has no lease, and so can outlive the process. Default: false. */
  standing?: boolean;
  /** The work lasts as long as this process, so a second such claim on this machine waits for it. Default: false. */
  running?: boolean;
  /** Default: the host name. */
  holder?: string;
  reason?: string;
}

/** One command's pursuit of the reservation. Unless it is told to `leave` it standing, it gives it back at the end. */
export class Claimant implements AsyncDisposable {
  /** Ours, as last read. */
  reservation?: Reservation;
  /** Anybody's, as last read. */
  inForce?: Reservation;
  /** It stood already, for this holder and member. */
  resumed = false;
  #token: string = crypto.randomUUID();
  /** What a renewal has written over. */
  #replaced?: Reservation;
  #readAt = 0;
  #mayBeWritten = false;
  #full = false;
  #renewing?: Promise<void>;
  readonly #lease: Lease;
  readonly #life: Scope;

  constructor(
    readonly cluster: Cluster,
    readonly claim: Claim,
    readonly options: { signal: AbortSignal; log: Logger; dryRun?: boolean },
  ) {
    this.#life = scope(options.signal);
    this.#lease = new Lease(LEASE_SECONDS, async (call, signal) => {
      using limit = scope(signal, LEASE_SECONDS * 1000 - 2 * RENEW_EVERY_MS);
      return await cluster.call(call, { signal: limit.signal, avoidId: claim.member.id, patient: true });
    });
  }

  /** Aborts with the command's signal, and when the lease is lost. */
  get signal(): AbortSignal {
    return this.#life.signal;
  }

  /** What a release must name. It stays when the same holder begins again, whose work is not ours to end. */
  get token(): string {
    return this.#token;
  }

  get #holder(): string {
    return this.claim.holder ?? hostname();
  }

  /** By this a node knows that the reboot has happened. */
  get #boot(): string | undefined {
    return this.claim.standing && this.#holder === hostname() ? bootId() : undefined;
  }

  get #runner(): string | undefined {
    return this.claim.running ? processMark(Deno.pid) : undefined;
  }

  get #client(): EtcdClient {
    return this.cluster.anyClient(this.claim.member.id);
  }

  /** Read after the view was taken, so a turn that is ours was ours for all of that look. */
  async readTurn(view: ListedView, signal: AbortSignal, drained: boolean = false): Promise<Turn> {
    const client = this.#client;
    const stored = await readStoredReservation(client, { signal });
    const renewed = stored && this.#resumes(stored) && stored.since === this.reservation?.since;
    if (this.reservation && stored?.token !== this.#token && !renewed) {
      this.leave();
      throw new QuorateError("refused", "the reservation has been released meanwhile; run the command again");
    }
    // The view is older than the reservation, and may lack a member that has just been added.
    const lapsed = stored && isVoid(stored, view) &&
      isVoid(stored, { ...view, ...await listMembers(client, { signal }) });
    this.#readAt = stored?.revision ?? 0;
    this.inForce = lapsed ? undefined : stored;
    if (!this.inForce) return freeTurn([...view.alarms, ...this.#full ? [{ type: "NOSPACE" }] : []]);
    const { token, memberId, lease, holder } = this.inForce;
    if (token !== this.#token && !this.#resumes(this.inForce)) {
      const [description, refusal] = [describeReservation(this.inForce), new Reserved(this.inForce).message];
      return { state: "taken", memberId, leased: lease !== undefined, description, refusal };
    }
    this.resumed ||= token !== this.#token && !this.reservation;
    // NOSPACE lets nothing be written, and nobody else reserve.
    const writable = !this.options.dryRun && !view.alarms.some(({ type }) => type === "NOSPACE");
    // A node gives its own back as soon as it serves, whoever has taken it.
    const renews = writable && !this.reservation && token !== this.#token && holder !== nodeHolder(memberId ?? "");
    this.#hold(this.inForce = renews ? await this.#renew(this.inForce, signal) : this.inForce);
    return { state: "ours", drained };
  }

  #resumes({ lease, memberId, holder, runner }: Reservation): boolean {
    if (this.claim.running && runner !== undefined && runner !== this.#runner && runsHere(runner)) return false;
    return this.claim.standing === true && !lease && memberId === this.claim.member.id && holder === this.#holder;
  }

  /** With a new token and this boot, it outlasts a release that was meant for the earlier work. */
  async #renew(old: Reservation, signal: AbortSignal): Promise<Reservation> {
    this.#replaced = old;
    const record = { ...old, token: this.#token, boot: this.#boot, runner: this.#runner ?? old.runner };
    const renewed = await writeReservation(this.#client, record, signal);
    if (renewed) return renewed;
    throw new NotYet("unavailable", "the reservation has changed");
  }

  /** Takes the turn that was last read as free. A lock alone proves nothing: look at the cluster again afterwards. */
  async reserve({ clusterId }: ListedView, signal: AbortSignal): Promise<void> {
    const { member, operation, standing, reason = "" } = this.claim;
    const client = this.#client;
    await this.#lease.revoke();
    this.resumed = false;
    const record = {
      token: this.#token,
      clusterId,
      memberId: member.id,
      memberName: member.name,
      operation,
      holder: this.#holder,
      reason,
      since: formatTime(Date.now()),
      drain: false,
      boot: this.#boot,
      runner: this.#runner,
    };
    try {
      const lease = standing ? undefined : await this.#lease.grant(client, signal);
      this.#mayBeWritten = true;
      const written = await writeReservation(client, { ...record, revision: this.#readAt, lease }, signal);
      if (written) return this.#hold(written);
    } catch (error) {
      if (!isNospace(error)) throw error;
      // etcd can apply the very write that it answers with NOSPACE.
      this.#full = true;
      await this.#giveBack();
    }
    throw new NotYet("unavailable", "the reservation could not be written");
  }

  /** Lets a standing reservation outlive this command. */
  leave(): void {
    this.reservation = this.#replaced = undefined;
    this.#mayBeWritten = false;
  }

  #hold(reservation: Reservation): void {
    if (!this.reservation) this.#token = reservation.token;
    this.reservation = reservation;
    if (reservation.lease === undefined) return;
    const message = "the reservation was lost, because its lease could not be renewed; run the command again";
    const lost = (): void => this.#life.abort(new QuorateError("unavailable", message));
    this.#renewing ??= this.#lease.keep(RENEW_EVERY_MS, this.signal).then(lost, lost);
  }

  async #giveBack(): Promise<void> {
    const { cluster, claim, reservation, options: { log } } = this;
    if (!await this.#lease.revoke()) log.warn(`the reservation could not be released; it expires in ${LEASE_SECONDS}s`);
    const earlier = this.resumed && this.#replaced;
    if (earlier) await tidyUp((signal) => restoreReservation(cluster, this.#token, earlier, signal));
    if (!claim.standing || !(reservation || this.#mayBeWritten)) return;
    const ours = { token: this.#token, memberId: claim.member.id };
    if (!this.resumed && await tidyUp((signal) => releaseReservation(cluster, ours, signal))) return this.leave();
    if (reservation) warnStillReserved(reservation, log);
    else log.warn('the reservation may have been written; once the cluster answers, see "quorate maintenance list"');
  }

  async [Symbol.asyncDispose](): Promise<void> {
    this.#life.abort();
    await this.#renewing;
    await this.#giveBack();
  }
}
