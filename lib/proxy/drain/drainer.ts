import { EtcdClient } from "../../etcd/client.ts";
import type { Logger } from "../../sys/log.ts";
import type { Roster } from "../identity/roster.ts";
import type { Backend } from "../pool/backend.ts";
import { logFields, type Pool } from "../pool/pool.ts";
import type { Relay } from "../relay/link.ts";
import { Hold, moveClients } from "./move-clients.ts";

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
}

/** Moves and holds the proxy's clients for the agent, and lends it a member to talk to. */
export class Drainer {
  readonly listens: string[];
  readonly #hold: Hold;
  readonly #loans = new Map<Backend, AbortController>();
  readonly #moves = new Map<Backend, Promise<void>>();
  #drainDeadlineMs = 0;

  constructor(readonly options: DrainerOptions) {
    this.listens = options.listens;
    this.#hold = new Hold(options.pool, options.relay, options.signal);
  }

  /** Follows the pool until the proxy stops. */
  async run(): Promise<void> {
    const { pool, signal } = this.options;
    while (await pool.changed(signal).then(() => true, () => false)) this.#review();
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

  /** Resolves once their clients have been moved, or have nowhere better to go. Says how many connections remain. */
  async setDrained(memberIds: string[], deadlineMs: number): Promise<{ remaining: number }> {
    const { pool, roster, log } = this.options;
    const before = pool.backends.filter((backend) => backend.drained);
    this.#drainDeadlineMs = deadlineMs;
    roster.setDrained(memberIds);
    for (const backend of pool.backends.filter((other) => other.drained !== before.includes(other))) {
      log.info(backend.drained ? "member is drained" : "member is no longer drained", {
        ...logFields(backend),
        connections: backend.links.size,
      });
    }
    this.#review();
    await Promise.all(this.#moves.values());
    return { remaining: pool.backends.reduce((sum, backend) => sum + (backend.drained ? backend.links.size : 0), 0) };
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
      const move = moveClients(pool, backend, this.#drainDeadlineMs, wanted, signal);
      this.#moves.set(backend, move.finally(() => this.#moves.delete(backend)));
    }
  }
}
