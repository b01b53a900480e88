import type { Endpoint } from "../../core/endpoint.ts";
import { EtcdClient } from "../../etcd/client.ts";
import { type Transport, withOwnLogin } from "../../etcd/wire/transport.ts";
import { KnownHost } from "../../net/known-host.ts";
import type { LogFields, Logger } from "../../sys/log.ts";
import { abortable } from "../../sys/time.ts";
import { Detector, type DetectorSettings } from "../failover/detector.ts";
import type { Handshakes } from "../failover/handshakes.ts";
import { type Balance, type Candidate, choose, tier } from "../failover/routing.ts";
import type { Link } from "../relay/link.ts";
import { Backend, type BackendEvents } from "./backend.ts";
import type { CutReason, ProxyObserver } from "./observer.ts";

const CLOSED_AT_ONCE = 100;
/** A member that came back longer ago than this was part of another roll. */
const ROLL_MS = 900_000;

export interface PoolOptions extends DetectorSettings {
  balance: Balance;
  /** Of another service's calls we know nothing, even if it speaks HTTP/2. */
  speaksEtcd: boolean;
  transport: Transport;
  log: Logger;
  observer?: ProxyObserver;
  events: BackendEvents;
}

/** The addresses that the proxy knows, and the choice among them. */
export class Pool {
  readonly detector: Detector<Backend>;
  backends: Backend[] = [];
  /** Where the last client went, or where clients are to go back to. */
  inUse?: Backend;
  /** Until the first answers are in, clients wait: else a whole fleet would settle on the same first endpoint. */
  open = false;
  /** Clients also wait until the drain marks have been read, or a restarted proxy would undo a drain. */
  admitting = false;
  readonly observer?: ProxyObserver;
  readonly #lots = new Map<string, number>();
  readonly #waiters = new Set<() => void>();

  constructor(readonly options: PoolOptions) {
    this.detector = new Detector(options);
    this.observer = options.observer;
  }

  add(endpoint: Endpoint): Backend {
    const { transport, events } = this.options;
    const host = new KnownHost(endpoint.address, transport.route);
    const client = new EtcdClient(endpoint, withOwnLogin({ ...transport, route: host }));
    const backend = new Backend(endpoint, host, client, events);
    this.backends = [...this.backends, backend];
    return backend;
  }

  remove(backend: Backend): void {
    this.backends = this.backends.filter((other) => other !== backend);
    this.#lots.delete(memberKey(backend));
    backend.tell({ type: "gone" });
    this.cut(backend, "removed");
    backend.client.close();
    this.observer?.forgot(backend);
  }

  links(): Link[] {
    return this.backends.flatMap((backend) => [...backend.links]);
  }

  /** Closes its clients' connections, and gives up its dials. Returns how many it closed. */
  cut(backend: Backend, reason: CutReason): number {
    for (const dial of backend.dials.keys()) dial.abort();
    return this.close([...backend.links], reason);
  }

  /** For a member that may only have paused. Where calls can be read, they get more time, and the rest goes elsewhere. */
  dismiss(backend: Backend): number {
    for (const dial of backend.dials.keys()) dial.abort();
    const links = [...backend.links].sort((a, b) => b.activeAt - a.activeAt);
    const hears = ({ calls }: Link): boolean => this.options.speaksEtcd && calls?.settled === true;
    const told = links.filter((link) => hears(link) && !link.dismissed);
    return this.close(links.filter((link) => !hears(link)), "silent") + this.sayGoodbye(told, "silent");
  }

  /** With `until`, only for the streams that have waited since before then. Returns how many it told. */
  sayGoodbye(links: Link[], reason: CutReason, until?: number): number {
    for (const link of links) link.dismiss(until);
    if (links.length > 0) this.observer?.cut(reason, links.length);
    return links.length;
  }

  /** A dismissed connection has been counted already. */
  close(links: Link[], reason: CutReason): number {
    // Those that were busy last have somebody waiting.
    const open = links.filter((link) => !link.closed).sort((a, b) => b.activeAt - a.activeAt);
    open.forEach((link, index) => link.close(index < CLOSED_AT_ONCE));
    const counted = open.filter(({ dismissed }) => !dismissed).length;
    if (counted > 0) this.observer?.cut(reason, counted);
    return open.length;
  }

  /** Where a client would go now. */
  best(except?: Set<Backend>): Backend | undefined {
    if (!this.open) return undefined;
    const candidates = this.candidates(except);
    return choose(candidates, this.options.balance, candidates.find(({ backend }) => backend === this.inUse))?.backend;
  }

  candidates(except?: Set<Backend>): (Candidate & { backend: Backend })[] {
    const now = performance.now();
    return this.backends.filter((b) => b.routable && !except?.has(b)).map((b) => this.#candidate(b, now));
  }

  otherHandshakes(backend: Backend): Handshakes[] {
    return this.backends.filter((other) => memberKey(other) !== memberKey(backend)).map(({ handshakes }) => handshakes);
  }

  /** Who cannot use this member, and can use another. */
  turnedAway(backend: Backend): string | undefined {
    if (this.#outdone(backend)) return "the proxy itself";
    return backend.handshakes.turnsAway(this.otherHandshakes(backend), performance.now());
  }

  /** Whether the clients of this backend have a member to go to that answers, and is not drained. */
  hasBetterThan(backend: Backend): boolean {
    const now = performance.now();
    const own = tier(this.#candidate(backend, now));
    return this.answering().some((other) => !other.drained && tier(this.#candidate(other, now)) < own);
  }

  answering(): Backend[] {
    const now = performance.now();
    return this.backends.filter((backend) => backend.routable && this.detector.answers(backend, now));
  }

  /** Resolves the next time that a client might be routed differently. */
  async changed(signal: AbortSignal): Promise<void> {
    // One promise for all would keep every client that gave up, for as long as an outage lasts.
    const { promise, resolve } = Promise.withResolvers<void>();
    this.#waiters.add(resolve);
    await abortable(promise, signal).finally(() => this.#waiters.delete(resolve));
  }

  admit(): void {
    this.admitting = true;
    this.announce();
  }

  announce(): void {
    for (const wake of this.#waiters) wake();
  }

  /** If our own handshake fails with every member, the fault may be ours, and says nothing about any of them. */
  #outdone({ handshakes }: Backend): boolean {
    return handshakes.problem !== undefined && this.answering().some((other) => !other.handshakes.problem);
  }

  #candidate(backend: Backend, now: number): Candidate & { backend: Backend } {
    const member = memberKey(backend);
    if (!this.#lots.has(member)) this.#lots.set(member, Math.random());
    return {
      backend,
      member,
      healthy: backend.standing.state === "healthy",
      answers: now >= backend.shunnedUntil && this.detector.answers(backend, now) && !this.#outdone(backend),
      clientsFail: backend.handshakes.clientsFail(now),
      returnedAt: now - backend.returnedAt < ROLL_MS ? backend.returnedAt : -Infinity,
      wellForMs: now - Math.max(backend.standing.healthySince, backend.returnedAt),
      roundTripMs: backend.distance.roundTripMs ?? Infinity,
      local: backend.distance.local,
      drained: backend.drained,
      advertised: backend.advertised,
      connections: backend.links.size + backend.dials.size,
      provenAt: backend.standing.provenAt,
      lot: this.#lots.get(member)!,
    };
  }
}

/** kine's endpoints all claim ID 0, and a plain TCP service has none. */
function memberKey({ memberId, endpoint }: Backend): string {
  return memberId === undefined || memberId === "0" ? endpoint.url : memberId;
}

export function logFields(backend: Backend): LogFields {
  return { member: backend.name || backend.memberId, url: backend.endpoint.url };
}
