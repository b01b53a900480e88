import { systemReason } from "../core/errors.ts";
import { type ByteStream, tuneConnection } from "../net/route.ts";
import type { Logger } from "../sys/log.ts";
import { rest, scope } from "../sys/time.ts";
import type { Backend } from "./pool/backend.ts";
import { mayHaveMoved, vettedAddress } from "./pool/dial-address.ts";
import type { Monitor } from "./pool/monitor.ts";
import type { RefusalReason } from "./pool/observer.ts";
import { logFields, type Pool } from "./pool/pool.ts";
import { isRefusal } from "./probe/simple-probes.ts";
import { closeQuietly, Link, type Relay } from "./relay/link.ts";

const RETRY_MS = 100;
const DIAL_CHECK_MS = 50;
const SHUN_MS = 5000;

export interface ServerOptions {
  pool: Pool;
  monitor: Monitor;
  relay: Relay;
  log: Logger;
  maxConnections: number;
  /** Aborts when the proxy stops accepting. */
  signal: AbortSignal;
}

/** Accepts clients and joins each to a member. It owns a client's socket until a link does. */
export class Server {
  #joining = 0;
  #dialCheck?: ReturnType<typeof setTimeout>;

  constructor(readonly options: ServerOptions) {}

  /** Clients that are relayed, or wait to be. */
  get connections(): number {
    return this.options.pool.backends.reduce((sum, { links }) => sum + links.size, this.#joining);
  }

  /** Returns once the signal has aborted and the listener is closed. */
  async serve(listener: Deno.Listener): Promise<void> {
    const { signal, log, maxConnections } = this.options;
    while (!signal.aborted) {
      try {
        const client = await listener.accept();
        if (this.connections >= maxConnections) this.#refuse(client, "limit");
        else this.#join(client);
      } catch (error) {
        if (signal.aborted) return;
        // The client left before it was accepted.
        if (error instanceof Deno.errors.NotConnected || error instanceof Deno.errors.ConnectionAborted) continue;
        // Usually the descriptor limit. The client stays in the kernel's queue, and the old ones are served.
        log.warn("cannot accept a client", { reason: systemReason(error) });
        await rest(RETRY_MS, signal);
      }
    }
  }

  async #join(client: Deno.Conn): Promise<void> {
    const { pool, signal } = this.options;
    const startedAt = performance.now();
    const giveUpAt = startedAt + pool.options.transport.dialTimeoutMs;
    const tried = new Set<Backend>();
    this.#joining++;
    while (!signal.aborted && performance.now() < giveUpAt) {
      const backend = pool.best(tried);
      if (!backend) {
        using wait = scope(signal, Math.min(tried.size > 0 ? RETRY_MS : Infinity, giveUpAt - performance.now()));
        await pool.changed(wait.signal).catch(() => {});
        tried.clear();
      } else if (await this.#dial(backend, client, giveUpAt)) {
        return pool.observer?.dialled(performance.now() - startedAt, true);
      } else tried.add(backend);
    }
    this.#joining--;
    pool.observer?.dialled(performance.now() - startedAt, false);
    if (signal.aborted) closeQuietly(client);
    else this.#refuse(client, "no-member");
  }

  /** No byte of the client's has been read yet, so after a failure another member can be tried. */
  async #dial(backend: Backend, client: Deno.Conn, giveUpAt: number): Promise<boolean> {
    const { pool, monitor, relay, log } = this.options;
    if (!monitor.isFresh(backend)) {
      await monitor.confirm(backend);
      // It may have turned out to be a stranger, or silent.
      if (!backend.routable || pool.hasBetterThan(backend)) return false;
    }
    const dial = new AbortController();
    const wasIdle = !backend.busy;
    if (pool.inUse !== backend && pool.options.balance === "sticky") {
      log.info("new clients go to this member", logFields(backend));
    }
    pool.inUse = backend;
    backend.dials.set(dial, { startedAt: performance.now(), giveUpAt });
    this.#dialCheck ??= setTimeout(() => this.#checkDials(), DIAL_CHECK_MS);
    // An idle member is probed slowly, and may have been gone for a second.
    if (wasIdle) backend.asked(performance.now());
    let member: ByteStream;
    try {
      const address = mayHaveMoved(backend) ? await vettedAddress(backend, dial.signal) : backend.endpoint.address;
      if (!address) {
        backend.client.reset();
        return false;
      }
      const dialling = pool.options.transport.route.stream(address, dial.signal);
      tuneQuietly(client);
      member = await dialling;
    } catch (error) {
      if (isRefusal(error)) monitor.exclude(backend, "down", systemReason(error));
      else if (!dial.signal.aborted) {
        log.warn("cannot connect a client to a member", { ...logFields(backend), reason: systemReason(error) });
      }
      return false;
    } finally {
      backend.dials.delete(dial);
    }
    if (dial.signal.aborted || !backend.routable || (backend.drained && pool.hasBetterThan(backend))) {
      closeQuietly(member);
      return false;
    }
    this.#joining--;
    backend.links.add(new Link(client, member, backend, relay));
    return true;
  }

  /** Gives up dials that hang. One timer serves all, since a timer each costs a twentieth of a connection. */
  #checkDials(): void {
    const { pool, log } = this.options;
    const now = performance.now();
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
    const pending = pool.backends.some(({ dials }) => dials.size > 0);
    this.#dialCheck = pending ? setTimeout(() => this.#checkDials(), DIAL_CHECK_MS) : undefined;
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
