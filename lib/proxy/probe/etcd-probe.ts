import type { PeerCertificate } from "node:tls";
import { type Address, isUnspecified } from "../../core/endpoint.ts";
import { isKineList } from "../../core/member.ts";
import { EtcdError, etcdSaid, wantsCredentials } from "../../etcd/errors.ts";
import { listMembers, type MemberList } from "../../etcd/membership.ts";
import { askIdentity, HEALTH_KEY, readThroughQuorum } from "../../etcd/status.ts";
import { FetchProbe } from "../../etcd/wire/fetch-probe.ts";
import type { Header } from "../../etcd/wire/header.ts";
import { resolvesToOwnAddress } from "../../net/own-address.ts";
import { covers } from "../../net/pem.ts";
import { type Logger, type OnceLogger, sayingOnce } from "../../sys/log.ts";
import { scope } from "../../sys/time.ts";
import type { Outcome } from "../failover/detector.ts";
import type { Roster } from "../identity/roster.ts";
import { acceptList, currentList, refuseTwin } from "../identity/vetting.ts";
import type { Backend } from "../pool/backend.ts";
import type { Probe } from "../pool/monitor.ts";
import { logFields, type Pool } from "../pool/pool.ts";
import { measureAtFirst } from "./distance.ts";
import { askAgainWhileOverdue } from "./ask-again.ts";

/** A connection that leaves a probe unanswered for this long is dialled afresh. */
export const REDIAL_AFTER_MS = 3000;
const MAX_FETCH_MISSES = 3;

export interface EtcdProbeOptions {
  pool: Pool;
  roster: Roster;
  log: Logger;
  signal: AbortSignal;
  listens: Address[];
  static: boolean;
  /** Takes the place of the linearizable read once the address has been vetted. */
  steady?: Probe;

  /** The routing may have changed between probes. */
  onChange(): void;
}

/** Finds out who answers at one address, and then whether it still does. */
export class EtcdProbe {
  readonly #fetch?: FetchProbe;
  #fetchMisses = 0;
  #fetchState: "closed" | "dialling" | "open" = "closed";
  #certificate?: PeerCertificate;
  #checkedCertificate?: string;
  readonly #once: OnceLogger;

  constructor(readonly backend: Backend, readonly options: EtcdProbeOptions) {
    const { client, endpoint } = backend;
    this.#once = sayingOnce(options.log);
    if (FetchProbe.reaches(endpoint, client.transport)) this.#fetch = new FetchProbe(endpoint, client.transport);
    // `fetch` redials unseen, so it is this connection that tells us when another process may hold the port.
    client.onDisconnect((broke) => {
      // We hear of a break late, so a client that was dialled since the last answer may have reached that other process.
      if (broke) {
        options.pool.close([...backend.links].filter(({ openedAt }) => openedAt > backend.standing.provenAt), "down");
      }
      this.#fetch?.close();
      this.#fetchMisses = 0;
      if (this.#fetchState === "open") this.#fetchState = "closed";
      backend.tell({ type: "disconnected" });
      backend.handshakes.forgetClients();
      backend.handshakes.forgetOwn();
      backend.handshakes.changed();
      options.onChange();
    });
  }

  async run(): Promise<Outcome> {
    const { backend, options } = this;
    try {
      const known = backend.trust === "vetted";
      if (known && options.steady) return await options.steady(backend);
      if (!known) {
        if (await resolvesToOwnAddress(backend.host.resolved(backend.endpoint.address), options.listens)) {
          return stranger(options.roster.judge(backend, { type: "own-address" })!);
        }
        this.#certificate = await backend.client.connect(options.signal);
      }
      using wait = scope(options.signal, Math.max(REDIAL_AFTER_MS, 2 * options.pool.options.failoverAfterMs), () => {
        backend.client.reset();
        return new EtcdError("unavailable", backend.endpoint, "timeout", "it does not answer");
      });
      return known ? await this.#read(wait.signal) : await this.#vet(wait.signal);
    } catch (error) {
      if (etcdSaid(error, "not supported for learner")) {
        return { kind: "excluded", state: "learner", reason: "it takes no clients until it is promoted" };
      }
      if (!(error instanceof EtcdError)) throw error;
      return error.failure === "refused"
        ? { kind: "excluded", state: "down", reason: error.reason }
        : { kind: "failed", reason: error.reason, alive: error.failure === "status" };
    }
  }

  async #read(signal: AbortSignal): Promise<Outcome> {
    const header = await askAgainWhileOverdue(
      // The two connections take turns, since a packet that is lost on one holds up all that follows it there.
      async (repeat) => (repeat % 2 === 0 && await this.#readWithFetch(signal)) || await this.#readWithEtcd3(signal),
      this.options.pool.detector.thresholdMs,
    );
    this.#openFetch();
    if (header && (header.clusterId !== this.options.roster.clusterId || header.memberId !== this.backend.memberId)) {
      // A balancer or a changed name: our two connections have reached different members.
      this.#fetchMisses = MAX_FETCH_MISSES;
      this.#fetchState = "closed";
      this.backend.tell({ type: "disconnected" });
      return await this.#vet(signal);
    }
    return this.#answered(header);
  }

  async #readWithFetch(signal: AbortSignal): Promise<Header | undefined> {
    if (this.#fetchState !== "open") return undefined;
    const header = await this.#fetch?.read(signal);
    signal.throwIfAborted();
    if (header) this.#fetchMisses = 0;
    else this.#fetchState = "closed";
    return header;
  }

  /**
   * A handshake must not count as silence, so `fetch` dials beside the probes and takes over once it has had an answer.
   * It is given up where only etcd3 works: with an X.509 v1 certificate, say, or a refusal that `fetch` cannot see.
   */
  async #openFetch(): Promise<void> {
    if (!this.#fetch || this.#fetchState !== "closed" || this.#fetchMisses++ >= MAX_FETCH_MISSES) return;
    this.#fetchState = "dialling";
    using wait = scope(this.options.signal, this.backend.client.transport.dialTimeoutMs);
    const answered = await this.#fetch.read(wait.signal) !== undefined && this.backend.client.connected;
    this.#fetchState = answered ? "open" : "closed";
    if (!answered) this.#fetch.close();
  }

  #answered(header: Header | undefined, delayMs?: number): Outcome {
    if (header) this.options.roster.revision = header.revision;
    return { kind: "answered", term: header?.raftTerm, delayMs };
  }

  /** etcd refuses a bare read, and then a wrong password, only with quorum: a failed login proves the member too. */
  async #readWithEtcd3(signal: AbortSignal): Promise<Header | undefined> {
    try {
      const header = await readThroughQuorum(this.backend.client, { signal, timeoutMs: 0, lazyLogin: true });
      if (!header) this.#warnOfCredentials(`give the proxy an etcd user who may read the key "${HEALTH_KEY}"`);
      return header;
    } catch (error) {
      if (!etcdSaid(error, "authentication failed")) throw error;
      this.#warnOfCredentials((error as EtcdError).reason);
      return undefined;
    }
  }

  async #vet(signal: AbortSignal): Promise<Outcome> {
    const { backend, options: { roster, pool } } = this;
    const reading = this.#readWithEtcd3(signal);
    reading.catch(() => {});
    const measuring = measureAtFirst(backend, this.options.signal);
    // Without quorum the read hangs or fails, but the member can still say who it is, and serve watches.
    const local = await this.#list(signal);
    const who = local?.header ?? await askIdentity(backend.client, { signal, timeoutMs: 0 });
    if (!who) return { kind: "failed", reason: "it does not name its cluster" };
    const twins = (): Backend[] =>
      pool.backends.filter((other) => other !== backend && other.memberId === who.memberId && who.clusterId !== "0");
    const claimed = twins().some(({ routable }) => routable);
    const foreign = roster.judge(backend, { type: "introduced", ...who, list: local?.members, claimed });
    if (foreign) return stranger(foreign);
    if (local && roster.members.length === 0 && !isKineList(local.members)) roster.setMembers(local.members);
    if (this.#certificate && this.#certificate.fingerprint256 !== this.#checkedCertificate) {
      this.#checkedCertificate = this.#certificate.fingerprint256;
      warnIfUncovered(this.#certificate, backend, this.options);
    }
    this.options.onChange();

    const [header] = await Promise.all([reading, measuring]);
    const askedAt = performance.now();
    const current = local && await currentList(backend.client, roster, signal);
    const delayMs = current && performance.now() - askedAt;
    const compared = new Set<Backend>();
    let listed = false;
    // No await lies between the last search for a twin and the verdict, so two twins cannot both pass.
    for (;;) {
      const twin = twins().find((other) => other.trust === "vetted" && !compared.has(other));
      if (!twin && listed) break;
      if (twin) compared.add(twin);
      else listed = true;
      const options = { ...this.options, signal };
      const refusal = twin
        ? await refuseTwin(backend, twin, current, options)
        : current && await acceptList(current, backend, options);
      if (refusal) return stranger(refusal);
    }
    // The connection may have broken since its last answer.
    if (!backend.client.connected) return { kind: "failed", reason: "the connection broke" };
    if (current && !isKineList(current.members) && roster.knows(who.memberId) && !roster.matches(current.members)) {
      return { kind: "failed", reason: "the member list is changing", alive: true };
    }
    const unlisted = roster.judge(backend, { type: "passed" });
    return unlisted ? stranger(unlisted) : this.#answered(header, delayMs);
  }

  async #list(signal: AbortSignal): Promise<MemberList | undefined> {
    if (this.options.static) return undefined;
    try {
      return await listMembers(this.backend.client, { signal, timeoutMs: 0 });
    } catch (error) {
      if (!wantsCredentials(error) && !etcdSaid(error, "authentication failed")) throw error;
      this.#warnOfCredentials((error as EtcdError).reason);
      return undefined;
    }
  }

  #warnOfCredentials(reason: string): void {
    this.#once.warn("credentials are missing or refused, so new members and elections may go unseen", {
      url: this.backend.endpoint.url,
      reason,
    });
  }
}

function stranger(reason: string): Outcome {
  return { kind: "excluded", state: "stranger", reason };
}

const WARNING = "the member's certificate does not cover the address that clients dial; add it to the SANs";

/** Clients verify the member's certificate against the address that they dialled, which is ours. */
export function warnIfUncovered(
  certificate: PeerCertificate,
  backend: Backend,
  { listens, log }: { listens: Address[]; log: Logger },
): void {
  for (const listen of listens) {
    if (listen.transport !== "tcp") continue;
    const address = isUnspecified(listen.hostname) ? "127.0.0.1" : listen.hostname;
    if (covers({ subjectAltName: certificate.subjectaltname }, address)) continue;
    log.warn(WARNING, { ...logFields(backend), address, covers: certificate.subjectaltname });
  }
}
