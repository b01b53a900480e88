import type { PeerCertificate } from "node:tls";
import type { Address } from "../core/endpoint.ts";
import { isKineList } from "../core/member.ts";
import { EtcdError, etcdSaid, wantsCredentials } from "../etcd/errors.ts";
import { FetchProbe } from "../etcd/fetch-probe.ts";
import type { Header } from "../etcd/header.ts";
import { askIdentity } from "../etcd/identity.ts";
import { listMembers, type MemberList } from "../etcd/membership.ts";
import { HEALTH_KEY, readThroughQuorum } from "../etcd/status.ts";
import type { Logger } from "../sys/log.ts";
import { scope } from "../sys/time.ts";
import type { Backend } from "./backend.ts";
import { warnIfUncovered } from "./coverage.ts";
import type { Outcome } from "./detector.ts";
import { mayHaveMoved, vettedAddress } from "./dial-address.ts";
import type { Probe } from "./monitor.ts";
import { resolvesToOwnAddress } from "./own-address.ts";
import { logFields, type Pool } from "./pool.ts";
import type { Roster } from "./roster.ts";
import { acceptList, currentList } from "./vetting.ts";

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
  /** It has answered with quorum, and its list has been checked, on the present connection. */
  #vetted = false;
  #certificate?: PeerCertificate;
  #checkedCertificate?: string;
  #warnedOfCredentials = false;

  constructor(readonly backend: Backend, readonly options: EtcdProbeOptions) {
    const { client, endpoint } = backend;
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
      this.#vetted = backend.named = false;
      options.onChange();
    });
  }

  async run(): Promise<Outcome> {
    const { backend, options } = this;
    try {
      const known = this.#vetted &&= backend.named;
      if (known && options.steady) return await options.steady(backend);
      if (!known) {
        if (await resolvesToOwnAddress(backend.endpoint.address, options.listens)) {
          return stranger("it is this proxy's own address");
        }
        if (mayHaveMoved(backend) && !await vettedAddress(backend, options.signal)) backend.client.reset();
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
    const fetches = this.#fetchState === "open";
    let header = fetches ? await this.#fetch?.read(signal) : undefined;
    if (header) this.#fetchMisses = 0;
    else {
      if (fetches) this.#fetchState = "closed";
      header = await this.#readWithEtcd3(signal);
      this.#openFetch();
    }
    if (header && (header.clusterId !== this.options.roster.clusterId || header.memberId !== this.backend.memberId)) {
      // A balancer or a changed name: our two connections have reached different members.
      this.#fetchMisses = MAX_FETCH_MISSES;
      this.#fetchState = "closed";
      this.#vetted = this.backend.named = false;
      return await this.#vet(signal);
    }
    return this.#answered(header);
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
    const { backend, options: { roster } } = this;
    const reading = this.#readWithEtcd3(signal);
    reading.catch(() => {});
    // Without quorum the read hangs or fails, but the member can still say who it is, and serve watches.
    const local = await this.#list(signal);
    const who = local?.header ?? await askIdentity(backend.client, { signal, timeoutMs: 0 });
    if (!who) return { kind: "failed", reason: "it does not name its cluster" };
    if (!roster.claim(who.clusterId)) {
      const remedy = roster.options.adoptAdvice(who.clusterId);
      return stranger(`it belongs to cluster ${who.clusterId}, not ${roster.clusterId}; ${remedy}`);
    }
    roster.identify(backend, who.memberId);
    if (local && roster.members.length === 0 && !isKineList(local.members)) roster.setMembers(local.members);
    if (this.#certificate && this.#certificate.fingerprint256 !== this.#checkedCertificate) {
      this.#checkedCertificate = this.#certificate.fingerprint256;
      warnIfUncovered(this.#certificate, backend, this.options);
    }
    const listed = roster.members.length === 0 || roster.knows(who.memberId);
    const unsurprising = listed &&
      (!local || roster.members.every((old) => local.members.some(({ id }) => id === old.id)));
    if (unsurprising && backend.standing.state !== "stranger") backend.named = true;
    this.options.onChange();

    const header = await reading;
    const askedAt = performance.now();
    const current = local && await currentList(backend.client, roster, signal);
    const delayMs = current && performance.now() - askedAt;
    const objection = current && await acceptList(current, backend, { ...this.options, signal });
    if (objection) return stranger(objection);
    if (roster.members.length > 0 && !roster.knows(who.memberId)) {
      return stranger(`member ${who.memberId} is not in the member list`);
    }
    if (current && !isKineList(current.members) && !roster.matches(current.members)) {
      return { kind: "failed", reason: "the member list is changing", alive: true };
    }
    // The connection may have broken since its last answer.
    if (!backend.client.connected) return { kind: "failed", reason: "the connection broke" };
    this.#vetted = backend.named = true;
    return this.#answered(header, delayMs);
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
    if (this.#warnedOfCredentials) return;
    this.#warnedOfCredentials = true;
    this.options.log.warn("credentials are missing or refused, so new members and elections may go unseen", {
      ...logFields(this.backend),
      reason,
    });
  }
}

function stranger(reason: string): Outcome {
  return { kind: "excluded", state: "stranger", reason };
}
