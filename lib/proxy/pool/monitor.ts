import { messageOf } from "../../core/errors.ts";
import type { Logger } from "../../sys/log.ts";
import { onAbort, sleepUnlessAborted } from "../../sys/time.ts";
import { moveClients } from "../drain/move-clients.ts";
import type { Outcome } from "../failover/detector.ts";
import type { Client } from "../failover/handshakes.ts";
import type { Exclusion, State } from "../failover/standing.ts";
import type { Link } from "../relay/link.ts";
import type { HandshakeEnd } from "../relay/tls-records.ts";
import type { Backend } from "./backend.ts";
import { logFields, type Pool } from "./pool.ts";

export type Probe = (backend: Backend) => Promise<Outcome>;

// Once one address answers, the first clients wait no longer than this for the others.
const OPENING_MS = 150;
const PROVING_MS = 600;
const OUTAGE_MS = 1000;
const FINISH_MS = 3000;
const STRANDED_GOODBYE_MS = 250;
const FRESH_MS = 250;
const MAX_CONFIRM_MS = 500;

/** Runs the detector: its clock, its probes, its cuts and its log. */
export class Monitor {
  readonly #reported = new WeakMap<Backend, string>();
  readonly #confirming = new Map<Backend, Promise<void>>();
  readonly #finishing = new WeakSet<Link>();
  #timer?: ReturnType<typeof setTimeout>;
  #wakeAt = Infinity;
  #opensAt = Infinity;
  #firstNamedAt?: number;
  #answeredAt = performance.now();
  #outage = false;
  #summary = "";

  constructor(readonly pool: Pool, readonly probe: Probe, readonly log: Logger, readonly signal: AbortSignal) {
    onAbort(signal, () => clearTimeout(this.#timer));
  }

  clientWaits(now: number): void {
    this.#wakeBy(now + this.pool.detector.clientPatienceMs);
  }

  handshakeEnded(backend: Backend, end: HandshakeEnd, client: Client): void {
    const { pool } = this;
    const now = performance.now();
    const failedBefore = backend.handshakes.clientsFail(now);
    backend.handshakes.clientEnded(end, client, pool.otherHandshakes(backend), now);
    if (pool.backends.some(({ handshakes }) => handshakes.clientsFail(now)) || failedBefore) this.tickSoon();
    if (end === "passed") return;
    pool.observer?.handshakeFailed(backend);
    if (end === "abandoned" && !backend.handshakes.clientsFail(now)) return;
    this.log.warn(
      "a client's TLS handshake failed; check both certificates, and that the member's covers our address",
      {
        ...logFields(backend),
        client: client.name,
        reason: end === "refused" ? "one side refused the other" : "it broke off, several times in a row",
      },
    );
  }

  /** Hard evidence from elsewhere than a probe: a refused dial, or the member list. */
  exclude(backend: Backend, state: Exclusion, reason: string): void {
    if (state !== "stranger") backend.tell({ type: "gone" });
    backend.standing.demote(state, reason, performance.now(), backend.drained);
    this.tick();
  }

  /** Whether it answered lately. If not, we may have been paused while another process took its port. */
  isFresh({ standing, client }: Backend): boolean {
    // Where we do not speak etcd, there is no identity to go stale.
    return !client.connected || performance.now() - standing.provenAt < FRESH_MS + this.pool.detector.thresholdMs;
  }

  /** Probes now, and waits briefly. Without quorum no answer comes, but a broken connection has shown by then. */
  confirm(backend: Backend): Promise<void> {
    const wait = async (): Promise<void> => {
      const endsAt = performance.now() + MAX_CONFIRM_MS;
      backend.standing.wanted = true;
      this.tick();
      while (
        await sleepUnlessAborted(2, this.signal) && backend.routable && !this.isFresh(backend) &&
        performance.now() < endsAt
      );
      this.#confirming.delete(backend);
    };
    if (!this.#confirming.has(backend)) this.#confirming.set(backend, wait());
    return this.#confirming.get(backend)!;
  }

  /** For callers that may be in the middle of changing the pool. */
  tickSoon(): void {
    this.#wakeBy(performance.now());
  }

  tick(): void {
    if (this.signal.aborted) return;
    const { pool } = this;
    const now = performance.now();
    const work = pool.detector.tick(pool.backends, now);
    for (const backend of work.probe) this.#run(backend);
    for (const backend of pool.backends) {
      const { state, excluded } = backend.standing;
      if (state === "down") this.#letFinish(backend);
      const dismissed = work.cut.includes(backend) ? pool.dismiss(backend) : 0;
      const closes = (excluded && state !== "down") || work.convicted.includes(backend);
      this.#report(
        backend,
        dismissed + (closes && backend.busy ? pool.cut(backend, state as Exclusion | "silent") : 0),
      );
    }
    if (work.stranded) this.#closeStranded(work.stranded);
    this.#summarise(now);
    clearTimeout(this.#timer);
    this.#wakeAt = Infinity;
    this.#wakeBy(pool.open ? work.wakeAt : Math.min(work.wakeAt, this.#opensAt));
  }

  #wakeBy(at: number): void {
    if (at >= this.#wakeAt || this.signal.aborted) return;
    clearTimeout(this.#timer);
    this.#wakeAt = at;
    this.#timer = setTimeout(() => this.tick(), Math.max(1, Math.ceil(at - performance.now())));
  }

  async #run(backend: Backend): Promise<void> {
    const { pool } = this;
    backend.host.refresh();
    const outcome = await this.probe(backend).catch((error): Outcome => ({ kind: "failed", reason: messageOf(error) }));
    if (!pool.backends.includes(backend)) return;
    const now = performance.now();
    if (outcome.kind === "answered") pool.observer?.probed(backend, now - backend.standing.probeSentAt);
    if (outcome.kind === "excluded" && outcome.state !== "stranger") backend.tell({ type: "gone" });
    pool.detector.report(backend, outcome, pool.backends, now);
    this.tick();
  }

  #report(backend: Backend, cut: number): void {
    const { state, reason, onProbation } = backend.standing;
    // An address that never worked may fail for a new reason, which the operator needs to see.
    const news = state === "stranger" || (state === "silent" && backend.standing.provenAt === -Infinity)
      ? `${state} ${reason.replace(/[\d.]+m?s/g, "")}`
      : `${state} ${onProbation}`;
    const before = this.#reported.get(backend);
    if (state === "unknown" || (news === before && cut === 0)) return;
    this.#reported.set(backend, news);
    if (!before?.startsWith(state)) this.pool.observer?.changed(backend);
    const fine = state === "healthy" || state === "learner" || onProbation;
    this.log[fine ? "info" : "warn"](onProbation ? "member is recovering" : MESSAGES[state], {
      ...logFields(backend),
      reason,
      cut: cut || undefined,
    });
  }

  /** etcd closes its port first, and then finishes its calls. If it has died, its connections end by themselves. */
  #letFinish(backend: Backend): void {
    for (const dial of backend.dials.keys()) dial.abort();
    const links = [...backend.links].filter((link) => !this.#finishing.has(link));
    if (links.length === 0) return;
    for (const link of links) this.#finishing.add(link);
    moveClients(this.pool, { member: "stops", reason: "down", deadlineMs: FINISH_MS, links: () => links }, this.signal);
  }

  #closeStranded({ from, to }: { from: number; to: number }): void {
    const { pool, signal } = this;
    // A follower passes a lease's renewal on to the leader, and waits 7 s for one that has gone silent.
    const renewing = pool.links().filter(({ calls }) => calls?.streamWaits(from, to));
    if (pool.sayGoodbye(renewing, "stranded", to) > 0) {
      this.log.warn("ended streams whose requests were lost with the old leader", { cut: renewing.length });
    }
    const links = pool.links().filter((link) => link.waits(from, to));
    if (links.length === 0) return;
    this.log.warn("closed connections whose requests were lost with the old leader", { cut: links.length });
    pool.close(links.filter(({ calls }) => !calls), "stranded");
    // The later calls on such a connection are being served, and need not fail with the lost ones.
    for (const { calls } of links) calls?.abandon(from, to);
    moveClients(
      pool,
      { member: "stops", reason: "stranded", deadlineMs: STRANDED_GOODBYE_MS, links: () => links },
      signal,
    );
  }

  #summarise(now: number): void {
    const { pool } = this;
    const answering = pool.answering();
    if (!pool.open && pool.backends.some((backend) => backend.routable)) {
      // The nearest member names itself first, but its proof of quorum may be the last to come.
      const proving = pool.options.balance === "nearest" &&
        pool.backends.some((b) => b.routable && b.standing.state === "unknown");
      this.#opensAt = (this.#firstNamedAt ??= now) + (proving ? PROVING_MS : OPENING_MS);
      pool.open = now >= this.#opensAt || pool.backends.every(({ standing }) => standing.state !== "unknown");
    }
    if (answering.length > 0) this.#answeredAt = now;
    const outage = now - this.#answeredAt > OUTAGE_MS &&
      pool.backends.every(({ standing }) =>
        standing.state !== "unknown" && standing.silentSince !== undefined && now - standing.silentSince > OUTAGE_MS
      );
    if (outage && !this.#outage) this.log.warn("no member answers; connections stay open until one does");
    if (answering.length > 0 && this.#outage) this.log.info("the cluster answers");
    this.#outage = answering.length === 0 && (outage || this.#outage);
    const summary = pool.open +
      pool.backends.map((
        b,
      ) => [
        b.routable,
        b.standing.state,
        answering.includes(b),
        b.handshakes.clientsFail(now),
        !b.handshakes.problem,
        pool.turnedAway(b),
      ]).join();
    if (summary !== this.#summary) pool.announce();
    this.#summary = summary;
  }
}

const MESSAGES: Record<Exclude<State, "unknown">, string> = {
  healthy: "member is healthy",
  silent: "member is silent",
  down: "member is down",
  learner: "member is a learner",
  stranger: "address is a stranger",
};
