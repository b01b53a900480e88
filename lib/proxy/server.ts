import { Buffer } from "node:buffer";
import { systemReason } from "../core/errors.ts";
import { type ByteStream, isRefusal, tuneConnection } from "../net/route.ts";
import { explainTls, openSocket } from "../net/tls-socket.ts";
import { streamOver } from "../net/tunnel-streams.ts";
import type { Logger } from "../sys/log.ts";
import { abortable, type Scope, scope, sleepUnlessAborted } from "../sys/time.ts";
import type { Backend } from "./pool/backend.ts";
import type { Monitor } from "./pool/monitor.ts";
import type { RefusalReason } from "./pool/observer.ts";
import { logFields, type Pool } from "./pool/pool.ts";
import { noteFailedHandshake } from "./probe/fresh-handshake.ts";
import { Arrival } from "./relay/arrival.ts";
import { Caller } from "./relay/caller.ts";
import { PREFACE } from "./relay/frames.ts";
import { Link } from "./relay/link.ts";
import { closeQuietly, type Relay } from "./relay/relay.ts";
import { beginsTls } from "./relay/tls-records.ts";

const RETRY_MS = 100;
const CHECK_MS = 50;
const PROMPT_MS = 250;
const SHUN_MS = 5000;
// No method of HTTP/1.1 begins as HTTP/2's preface does.
const TELLING_BYTES = 3;

export interface ServerOptions {
  pool: Pool;
  monitor: Monitor;
  relay: Relay;
  log: Logger;
  maxConnections: number;
  /** Aborts when the proxy stops accepting. */
  signal: AbortSignal;
}

interface Joiner {
  arrival: Arrival;
  startedAt: number;
  giveUpAt: number;
  /** For a client in plain text: the protocol to name when the proxy adds TLS. */
  alpn?: string;
  /** Ends its wait for a member. */
  wait?: Scope;
}

/** Accepts clients and joins each to a member. It owns a client's socket until a link does. */
export class Server {
  readonly #joiners = new Set<Joiner>();
  #unheard = 0;
  #lastUsed?: Backend;
  #check?: ReturnType<typeof setTimeout>;

  constructor(readonly options: ServerOptions) {}

  /** Clients that are relayed, or wait to be. */
  get connections(): number {
    return this.options.pool.backends.reduce((sum, { links }) => sum + links.size, this.#joiners.size + this.#unheard);
  }

  /** Returns once the signal has aborted and the listener is closed. On a `plain` one, the proxy adds TLS. */
  async serve(listener: Deno.Listener, plain: boolean): Promise<void> {
    const { signal, log, maxConnections } = this.options;
    while (!signal.aborted) {
      try {
        const client = await listener.accept();
        if (this.connections >= maxConnections) this.#refuse(client, "limit");
        else if (plain) this.#joinPlain(new Arrival(client));
        else this.#join(new Arrival(client));
      } catch (error) {
        if (signal.aborted) return;
        // The client left before it was accepted.
        if (error instanceof Deno.errors.NotConnected || error instanceof Deno.errors.ConnectionAborted) continue;
        // Usually the descriptor limit. The client stays in the kernel's queue, and the old ones are served.
        log.warn("cannot accept a client", { reason: systemReason(error) });
        await sleepUnlessAborted(RETRY_MS, signal);
      }
    }
  }

  /** etcd's port takes HTTP/2 or HTTP/1.1 by the name given in the handshake, so the client must speak first. */
  async #joinPlain(arrival: Arrival): Promise<void> {
    const { signal, log } = this.options;
    this.#unheard++;
    const first = await abortable(arrival.firstBytes(TELLING_BYTES), signal).catch(() => undefined);
    this.#unheard--;
    const encrypted = first && beginsTls(first);
    if (encrypted) log.warn("closed a client that speaks TLS on --plain-listen; take its certificate flags away");
    if (!first || arrival.left || encrypted) return closeQuietly(arrival.client);
    const http2 = Buffer.compare(first.subarray(0, TELLING_BYTES), PREFACE.subarray(0, TELLING_BYTES)) === 0;
    await this.#join(arrival, http2 ? "h2" : "http/1.1");
  }

  async #join(arrival: Arrival, alpn?: string): Promise<void> {
    const { pool, signal } = this.options;
    const startedAt = performance.now();
    const joiner: Joiner = { arrival, alpn, startedAt, giveUpAt: startedAt + pool.options.transport.dialTimeoutMs };
    const tried = new Set<Backend>();
    this.#joiners.add(joiner);
    this.#check ??= setTimeout(() => this.#checkJoiners(), CHECK_MS);
    while (!signal.aborted && !arrival.left && performance.now() < joiner.giveUpAt) {
      const backend = pool.admitting ? pool.best(tried) : undefined;
      if (!backend) {
        const waitMs = Math.min(tried.size > 0 ? RETRY_MS : Infinity, joiner.giveUpAt - performance.now());
        using wait = joiner.wait = scope(signal, waitMs);
        await pool.changed(wait.signal).catch(() => {});
        tried.clear();
      } else if (await this.#dial(backend, joiner)) {
        return pool.observer?.dialled(performance.now() - startedAt, true);
      } else tried.add(backend);
    }
    this.#joiners.delete(joiner);
    pool.observer?.dialled(performance.now() - startedAt, false);
    if (signal.aborted || arrival.left) closeQuietly(arrival.client);
    else this.#refuse(arrival.client, "no-member");
  }

  /** No byte of the client's has been passed on yet, so after a failure another member can be tried. */
  async #dial(backend: Backend, joiner: Joiner): Promise<boolean> {
    const { pool, monitor, relay, log } = this.options;
    const { arrival, giveUpAt, alpn } = joiner;
    if (!monitor.isFresh(backend)) {
      await monitor.confirm(backend);
      // It may have turned out to be a stranger, or silent.
      if (!backend.routable || pool.hasBetterThan(backend)) return false;
    }
    const dial = new AbortController();
    const wasIdle = !backend.busy;
    if (this.#lastUsed !== backend && pool.options.balance !== "spread") {
      log.info("new clients go to this member", logFields(backend));
    }
    this.#lastUsed = pool.inUse = backend;
    backend.dials.set(dial, { startedAt: performance.now(), giveUpAt });
    // An idle member is probed slowly, and may have been gone for a second.
    if (wasIdle) backend.asked(performance.now());
    const { endpoint, host } = backend;
    const addsTls = alpn !== undefined && endpoint.tls;
    let member: ByteStream;
    try {
      const dialling = addsTls ? this.#dialTls(backend, alpn, dial.signal) : host.stream(endpoint.address, dial.signal);
      tuneQuietly(arrival.client);
      member = await dialling;
    } catch (error) {
      if (dial.signal.aborted) return false;
      if (isRefusal(error)) monitor.exclude(backend, "down", "connection refused");
      else if (addsTls) this.#ownHandshakeFailed(backend, error);
      else log.warn("cannot connect a client to a member", { ...logFields(backend), reason: systemReason(error) });
      return false;
    } finally {
      backend.dials.delete(dial);
    }
    if (arrival.left || dial.signal.aborted || !backend.routable || (backend.drained && pool.hasBetterThan(backend))) {
      closeQuietly(member);
      return false;
    }
    this.#joiners.delete(joiner);
    backend.links.add(new Link(arrival.join(), member, backend, relay, new Caller(arrival.client)));
    return true;
  }

  async #dialTls(backend: Backend, alpn: string, signal: AbortSignal): Promise<ByteStream> {
    const { tls } = this.options.pool.options.transport;
    const socket = await openSocket(backend.endpoint, backend.host, tls.current, signal, [alpn]);
    // Under TLS 1.3, a member rejects our certificate only after our side of the handshake is done.
    return streamOver(socket.once("error", (error) => explainTls(error) && this.#ownHandshakeFailed(backend, error)));
  }

  #ownHandshakeFailed(backend: Backend, error: unknown): void {
    const { pool } = this.options;
    pool.observer?.handshakeFailed(backend);
    noteFailedHandshake(pool, backend, error);
  }

  /** Gives up dials that hang. One timer serves all, since a timer each costs a twentieth of a connection. */
  #checkJoiners(): void {
    const { pool, log } = this.options;
    const now = performance.now();
    // A client that is joined promptly may end its side early, and still wait for the answer.
    for (const { arrival, startedAt, wait } of this.#joiners) {
      if (arrival.left) wait?.abort();
      else if (now - startedAt > PROMPT_MS) arrival.watch();
    }
    for (const backend of pool.backends) {
      const another = pool.answering().some((other) => other !== backend && other.shunnedUntil < now);
      for (const [dial, { startedAt, giveUpAt }] of backend.dials) {
        const hung = another && now - startedAt > 2 * pool.detector.thresholdMs;
        if (hung && backend.shunnedUntil < now) {
          log.warn("a member is slow to accept a client, so the next is tried", logFields(backend));
        }
        if (hung) backend.shunnedUntil = now + SHUN_MS;
        if (hung || now >= giveUpAt) dial.abort();
      }
    }
    this.#check = this.#joiners.size > 0 ? setTimeout(() => this.#checkJoiners(), CHECK_MS) : undefined;
  }

  #refuse(client: Deno.Conn, reason: RefusalReason): void {
    const { pool, log, maxConnections } = this.options;
    closeQuietly(client);
    pool.observer?.refused(reason);
    if (reason === "limit") log.warn("refused a client at the connection limit", { limit: maxConnections });
    else log.warn("closed a client that found no member within --dial-timeout");
  }
}

function tuneQuietly(client: Deno.Conn): void {
  try {
    tuneConnection(client);
  } catch { /* the client has gone, which the relay will notice */ }
}
