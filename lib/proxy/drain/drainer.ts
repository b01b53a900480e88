import { DRAIN_DEADLINE_MS } from "../../coordination/drain.ts";
import type { ProxyRecord, Reservation } from "../../coordination/records.ts";
import { isVoid } from "../../coordination/reservation.ts";
import type { EtcdClient } from "../../etcd/client.ts";
import type { Logger } from "../../sys/log.ts";
import { sleepUnlessAborted } from "../../sys/time.ts";
import type { Roster } from "../identity/roster.ts";
import type { Backend } from "../pool/backend.ts";
import { logFields, type Pool } from "../pool/pool.ts";
import type { Relay } from "../relay/relay.ts";
import { Hold } from "./hold.ts";
import { type Move, moveClients } from "./move-clients.ts";

// Without quorum the marks cannot be read, and clients must not wait for that.
const MARKS_PATIENCE_MS = 500;

export interface HealthyMember {
  client: EtcdClient;
  clusterId: string;
  memberId: string;
  /** Aborts when this member stops being healthy, or is drained while another could take over. */
  lost: AbortSignal;
}

export interface DrainerOptions {
  pool: Pool;
  roster: Roster;
  relay: Relay;
  log: Logger;
  listens: string[];
  signal: AbortSignal;
  /** A probe may be due. */
  onChange(): void;
}

/** Moves and holds the proxy's clients for the agent, and lends it a member to talk to. */
export class Drainer {
  readonly listens: string[];
  /** As the agent has last read it. */
  reservation?: Reservation;
  readonly #hold: Hold;
  readonly #loans = new Map<Backend, AbortController>();
  readonly #moves = new Map<Backend, Promise<void>>();
  #member: Move["member"] = "pauses";

  constructor(readonly options: DrainerOptions) {
    this.listens = options.listens;
    this.#hold = new Hold(options.pool, options.relay, options.signal);
  }

  /** Follows the pool until the proxy stops. */
  async run(): Promise<void> {
    const { pool, roster, signal } = this.options;
    do {
      if (pool.open && !pool.admitting) {
        sleepUnlessAborted(roster.clusterId === "0" ? 0 : MARKS_PATIENCE_MS, signal).then(() => this.admitClients());
      }
      this.#review();
    } while (await this.changed(signal));
  }

  /** Resolves when the members' states have changed: with false, if the signal has aborted. */
  changed(signal: AbortSignal): Promise<boolean> {
    return this.options.pool.changed(signal).then(() => true, () => false);
  }

  /** The members that turn away a client that another accepts, and one such client. */
  failingMembers(): Pick<ProxyRecord, "failing" | "failingClient"> {
    const { pool } = this.options;
    // An address that has fallen silent is not tried again, and its member may be well at another.
    const found = pool.answering().filter((backend) => backend.memberId && pool.turnedAway(backend));
    const failing = [...new Set(found.map(({ memberId }) => memberId!))].sort();
    return { failing: found[0] && failing, failingClient: found[0] && pool.turnedAway(found[0]) };
  }

  /** Somebody is at work on the cluster. */
  get reserved(): boolean {
    const { pool, roster: { clusterId } } = this.options;
    // Under --static the roster has no member list.
    const members = pool.backends.flatMap(({ memberId }) => memberId ? [{ id: memberId }] : []);
    return this.reservation !== undefined && !isVoid(this.reservation, { clusterId, members });
  }

  /** The marks have been read, or cannot be. */
  admitClients(): void {
    if (!this.options.pool.admitting) this.options.pool.admit();
  }

  /** Waits until a member of a real etcd cluster is healthy; one that is not drained, if there is one. */
  async healthyMember(signal: AbortSignal): Promise<HealthyMember> {
    const { pool, roster } = this.options;
    for (;; await pool.changed(signal)) {
      const backend = pool.best();
      const { clusterId } = roster;
      if (!backend?.memberId || !clusterId || clusterId === "0" || !pool.answering().includes(backend)) continue;
      const loan = this.#loans.get(backend) ?? new AbortController();
      this.#loans.set(backend, loan);
      return { client: backend.client, clusterId, memberId: backend.memberId, lost: loan.signal };
    }
  }

  /** Resolves once its clients have been moved. Says how many connections remain for want of another member. */
  async setDrained(memberId: string | undefined, member: Move["member"]): Promise<{ remaining: number }> {
    const { pool, roster, log } = this.options;
    const before = pool.backends.filter((backend) => backend.drained);
    const now = performance.now();
    this.#member = member;
    roster.setDrained(memberId);
    for (const backend of pool.backends.filter((other) => other.drained !== before.includes(other))) {
      if (!backend.drained) backend.returnedAt = now;
      backend.standing.wanted ||= !backend.drained;
      log.info(backend.drained ? "member is drained" : "member is no longer drained", {
        ...logFields(backend),
        connections: backend.links.size,
      });
    }
    for (const { handshakes } of pool.backends) handshakes.keep(memberId !== undefined, now);
    this.options.onChange();
    this.#review();
    await Promise.all(this.#moves.values());
    const stuck = pool.backends.filter((backend) => backend.drained && !pool.hasBetterThan(backend));
    return { remaining: stuck.reduce((sum, { links }) => sum + links.size, 0) };
  }

  hold(maxMs: number): Promise<void> {
    return this.#hold.begin(maxMs);
  }

  release(): void {
    this.#hold.release();
  }

  #review(): void {
    const { pool, signal } = this.options;
    for (const [backend, loan] of this.#loans) {
      const { state, onProbation } = backend.standing;
      const displaced = backend.drained && pool.hasBetterThan(backend);
      if (backend.routable && (state === "healthy" || onProbation) && !displaced) continue;
      this.#loans.delete(backend);
      loan.abort(new Error("the member is no longer the one to use"));
    }
    for (const backend of pool.backends) {
      // Clients that had nowhere better to go are moved as soon as they have.
      const wanted = (): boolean => backend.drained && pool.hasBetterThan(backend);
      if (this.#moves.has(backend) || backend.links.size === 0 || !wanted()) continue;
      const move = moveClients(pool, {
        member: this.#member,
        reason: "drained",
        lateReason: "drain-deadline",
        deadlineMs: DRAIN_DEADLINE_MS,
        links: () => wanted() ? backend.links : [],
      }, signal);
      this.#moves.set(backend, move.finally(() => this.#moves.delete(backend)));
    }
  }
}
