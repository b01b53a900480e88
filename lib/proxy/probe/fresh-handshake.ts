import { once } from "node:events";
import type { TLSSocket } from "node:tls";
import { systemReason } from "../../core/errors.ts";
import { isRefusal } from "../../net/route.ts";
import { explainTls, openSocket } from "../../net/tls-socket.ts";
import { abortable, scope } from "../../sys/time.ts";
import type { Backend } from "../pool/backend.ts";
import { logFields, type Pool } from "../pool/pool.ts";

const EVERY_MS = 10_000;
const VERDICT_MS = 1000;

/** Meets each TLS member as a new client would: now and then, and at every call while that fails. */
export class FreshHandshakes {
  /** `refused` is the certificate that it showed while clients were failing. */
  readonly #seen = new WeakMap<Backend, { at: number; shown?: string; refused?: string }>();

  constructor(readonly pool: Pool, readonly signal: AbortSignal) {}

  async check(): Promise<void> {
    await Promise.all(this.pool.answering().filter(({ endpoint }) => endpoint.tls).map((each) => this.#meet(each)));
  }

  async #meet(backend: Backend): Promise<void> {
    const { endpoint, host, handshakes, client: { transport: { tls, dialTimeoutMs } } } = backend;
    const now = performance.now();
    const seen = this.#seen.get(backend) ?? { at: -Infinity };
    this.#seen.set(backend, seen);
    if (now - seen.at < EVERY_MS && !handshakes.inDoubt(now)) return;
    seen.at = now;
    // Clients that begin to fail during this handshake may have met a newer certificate.
    const failedBefore = handshakes.clientsFail(now);
    using wait = scope(this.signal, dialTimeoutMs, () => new Error("no handshake within --dial-timeout"));
    try {
      const socket = await openSocket(endpoint, host, tls.current, wait.signal, ["h2"]) as TLSSocket;
      const { fingerprint256 } = socket.getPeerCertificate();
      await awaitAcceptance(socket, wait.signal).finally(() => socket.destroy());
      if (fingerprint256 !== (seen.refused ?? fingerprint256)) handshakes.forgetClients();
      if (fingerprint256 !== (seen.shown ?? fingerprint256)) handshakes.changed();
      seen.shown = fingerprint256;
      seen.refused = failedBefore && handshakes.clientsFail(now) ? fingerprint256 : undefined;
      if (handshakes.problem !== undefined) this.pool.options.log.info("member takes new clients", logFields(backend));
      handshakes.forgetOwn();
    } catch (error) {
      // A member that is stopping is the probe's business.
      if (!this.signal.aborted && !isRefusal(error)) noteFailedHandshake(this.pool, backend, error);
    }
  }
}

/**
 * Under TLS 1.3 a member refuses our certificate only after the handshake. One that accepts it sends its settings, or
 * waits for ours. One refusal in six loses its alert, and shows only as a close.
 */
async function awaitAcceptance(socket: TLSSocket, signal: AbortSignal): Promise<void> {
  using wait = scope(signal, VERDICT_MS);
  await abortable(once(socket, "data"), wait.signal).catch((error) => {
    if (explainTls(error)) throw error;
    if (socket.destroyed) throw new Error("it closed the connection after the handshake");
  });
}

export function noteFailedHandshake({ options: { log, transport } }: Pool, backend: Backend, error: unknown): void {
  const fault = explainTls(error, transport.tls.current);
  if (!fault && !backend.handshakes.brokeOffAgain(backend.standing.provenAt, performance.now())) return;
  const reason = fault?.reason ?? systemReason(error);
  if (reason !== backend.handshakes.problem) {
    log.warn("new clients cannot use this member, so others are preferred", { ...logFields(backend), reason });
  }
  backend.handshakes.problem = reason;
}
