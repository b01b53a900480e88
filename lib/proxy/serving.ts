import type { HealthyMember, ServingProxy } from "../cluster/serving-proxy.ts";
import type { Logger } from "../sys/log.ts";
import type { Backend } from "./backend.ts";
import { Hold, moveClients } from "./drain.ts";
import type { Relay } from "./link.ts";
import { logFields, type Pool } from "./pool.ts";
import type { Roster } from "./roster.ts";

export interface ServingOptions {
  pool: Pool;
  roster: Roster;
  relay: Relay;
  log: Logger;
  listens: string[];
  signal: AbortSignal;
}

/** The running proxy, as the drain agent and the other tasks beside it see it. */
export class Serving implements ServingProxy {
  readonly listens: string[];
  readonly #hold: Hold;
  readonly #leases = new Map<Backend, AbortController>();
  readonly #moves = new Map<Backend, Promise<void>>();
  #drainDeadlineMs = 0;

  constructor(readonly options: ServingOptions) {
    this.listens = options.listens;
    this.#hold = new Hold(options.pool, options.relay, options.signal);
  }

  /** Follows the pool until the proxy stops. */
  async run(): Promise<void> {
    const { pool, signal } = this.options;
    while (await pool.changed(signal).then(() => true, () => false)) this.#review();
  }

  async healthyMember(signal: AbortSignal): Promise<HealthyMember> {
    const { pool, roster } = this.options;
    for (;; await pool.changed(signal)) {
      const backend = pool.best();
      const { clusterId } = roster;
      if (!backend?.memberId || !clusterId || clusterId === "0" || !pool.answering().includes(backend)) continue;
      const lease = this.#leases.get(backend) ?? new AbortController();
      this.#leases.set(backend, lease);
      return { client: backend.client, clusterId, memberId: backend.memberId, lost: lease.signal };
    }
  }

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
    for (const [backend, lease] of this.#leases) {
      const { state, onProbation } = backend.standing;
      const displaced = backend.drained && pool.hasBetterThan(backend);
      if (backend.routable && (state === "healthy" || onProbation) && !displaced) continue;
      this.#leases.delete(backend);
      lease.abort(new Error("the member is no longer the one to use"));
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
