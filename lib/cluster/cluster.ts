import type { Endpoint } from "../core/endpoint.ts";
import { isKind, QuorateError } from "../core/errors.ts";
import { clientEndpoints } from "../core/member.ts";
import type { Access } from "../discovery/access.ts";
import { type CallOptions, EtcdClient, LONG_CALL_MS } from "../etcd/client.ts";
import { canPass } from "../etcd/errors.ts";
import { type Transport, withOwnLogin } from "../etcd/wire/transport.ts";
import type { Logger } from "../sys/log.ts";
import { retry } from "../sys/retry.ts";
import { type LookOptions, Lookout } from "./look.ts";
import { type ClusterView, isSilence, type ListedView, membersUp, requireOneCluster, requireQuorum } from "./view.ts";

// k3s's election timeout is 5 s, and a member waits up to twice that.
export const ELECTION_MS = 10_000;
const MAX_FAILED_CALLS = 5;
const PAUSE_MS = 500;

/** What a rule returns to be asked again at once, on a fresh view. */
export const AGAIN = Symbol("again");

/** What a rule throws to be asked again after a pause. At the deadline, this is the error. */
export class NotYet extends QuorateError {}

export interface ClusterOptions {
  /** Ends every look and call that is given no signal of its own. */
  signal: AbortSignal;
  log: Logger;
  /** Default: one made from `access`. */
  transport?: Transport;
  /** The cluster to stay with. Default: that of `access`, or else the first one opened. */
  clusterId?: string;
  /** More addresses to ask. */
  remembered?: Endpoint[];
}

export interface UntilOptions<T> extends Partial<LookOptions> {
  /** A view that has just been taken, to serve as the first. */
  from?: ListedView;
  /** Looks for an answer when there is no quorum. */
  withoutQuorum?: () => Promise<T | undefined>;
  onWait?: (obstacle: unknown) => void;
}

export interface AnyMemberOptions {
  signal?: AbortSignal;
  /** A member that is about to stop answering. */
  avoidId?: string;
  /** Wait out an outage, as a reservation must through a member's restart. Default: false, which reports it. */
  patient?: boolean;
}

export function transportFor({ tls, route, dialTimeoutMs, credentials }: Access): Transport {
  return { tls, route, dialTimeoutMs, login: credentials && { ...credentials } };
}

/**
 * The one door to a cluster. Every view that it gives to act on has passed the same identity and split checks, and
 * after the first of them it stays with that cluster.
 */
export class Cluster implements Disposable {
  readonly signal: AbortSignal;
  readonly transport: Transport;
  readonly #clients = new Map<string, EtcdClient>();
  readonly #lookout = new Lookout((endpoint) => this.clientAt(endpoint), (client) => this.#logInApart(client));
  #id?: string;
  #remembered: Endpoint[];
  #view?: ListedView;

  constructor(readonly access: Access, readonly options: ClusterOptions) {
    this.signal = options.signal;
    this.transport = options.transport ?? transportFor(access);
    this.#id = options.clusterId ?? access.clusterId;
    this.#remembered = options.remembered ?? [];
  }

  get id(): string | undefined {
    return this.#id;
  }

  /** The members' addresses as last seen: the first endpoints may have been removed since. */
  get remembered(): Endpoint[] {
    return this.#remembered;
  }

  /** For a call that etcd itself should be the first to give up. */
  get longCall(): CallOptions {
    return { signal: this.signal, timeoutMs: LONG_CALL_MS };
  }

  /** The last view that passed the checks. */
  get view(): ListedView {
    if (!this.#view) throw new Error("the cluster has not been opened");
    return this.#view;
  }

  /** The log line by which a command says what it is about to change. */
  describe(): string {
    return `cluster ${this.#id}, with endpoints from ${this.access.source}`;
  }

  /** What is there, unchecked, for commands that report on it. It fails only when the signal aborts. */
  async look(options: Partial<LookOptions> = {}): Promise<ClusterView> {
    this.options.log.debug("looking at the cluster");
    const where = { first: this.access.endpoints, remembered: this.#remembered, expectedId: this.#id };
    const view = await this.#lookout.look(where, { ...options, signal: options.signal ?? this.signal });
    if (view.quorum && !view.kine) this.#remembered = view.members.flatMap(clientEndpoints);
    return view;
  }

  /** A view with quorum. It sits out an election or a stall, and reports a cluster that stays away for longer. */
  open(options: Partial<LookOptions> = {}): Promise<ListedView> {
    return this.#sitOutElection({ aloneMs: this.transport.dialTimeoutMs, ...options });
  }

  /** Like `open`, but one look, and without quorum it gives one member's own list. */
  async openList(options: Partial<LookOptions> = {}): Promise<ListedView> {
    return this.#stayWith(requireOneCluster(await this.look(options), this.#id));
  }

  /** Asks `rule` about one view with quorum after another, through any outage, until it has a result. */
  async until<T>(
    rule: (view: ListedView) => Promise<T | typeof AGAIN> | T | typeof AGAIN,
    options: UntilOptions<T> = {},
  ): Promise<T> {
    const { signal = this.signal, withoutQuorum, onWait } = options;
    let view = options.from;
    const round = async (): Promise<T | typeof AGAIN> => {
      try {
        view ??= await this.#lookForQuorum(options);
        return await rule(view);
      } catch (error) {
        const result = !view && isKind(error, "unavailable") ? await withoutQuorum?.() : undefined;
        if (result === undefined) throw error;
        return result;
      } finally {
        view = undefined;
      }
    };
    const when = (error: unknown): boolean => error instanceof NotYet || isKind(error, "unavailable");
    for (;;) {
      const result = await retry(round, { signal, when, onRetry: onWait, capMs: PAUSE_MS });
      if (result !== AGAIN) return result;
    }
  }

  /** Runs `work` on a member that is up, and on another if that one fails. It must do no harm when it arrives twice. */
  call<T>(work: (client: EtcdClient) => Promise<T>, options: AnyMemberOptions = {}): Promise<T> {
    const { signal = this.signal, avoidId, patient = false } = options;
    const enough = (view: ClusterView): boolean =>
      membersUp(view).some(({ id, direct }) => avoidId === undefined || (direct && id !== avoidId));
    let failedCalls = 0;
    const attempt = async (): Promise<T> => {
      const stale = failedCalls > 0 || !this.#view || !enough(this.#view);
      if (stale) await this.#sitOutElection({ signal, listOnly: true, enough });
      try {
        return await work(this.anyClient(avoidId));
      } catch (error) {
        failedCalls++;
        throw error;
      }
    };
    const when = (error: unknown): boolean =>
      patient ? isKind(error, "unavailable") : canPass(error) && failedCalls < MAX_FAILED_CALLS;
    return retry(attempt, { signal, when, capMs: PAUSE_MS });
  }

  /** A member that was up in the last view, for one call that any member can serve. */
  anyClient(avoidId?: string): EtcdClient {
    const up = membersUp(this.view);
    const member = up.find(({ id }) => id !== avoidId) ?? up[0];
    if (!member) throw new QuorateError("unavailable", "no voter answers a quorum read");
    return member.client;
  }

  /** The same cluster with no connections or proofs yet, for the next round of work that runs for months. */
  afresh(): Cluster {
    const { transport, id: clusterId, remembered } = this;
    return new Cluster(this.access, { ...this.options, transport, clusterId, remembered });
  }

  clientAt(endpoint: Endpoint): EtcdClient {
    const client = this.#clients.get(endpoint.url) ?? new EtcdClient(endpoint, this.transport);
    this.#clients.set(endpoint.url, client);
    return client;
  }

  /** False if it has no token to share. */
  #logInApart(client: EtcdClient): boolean {
    const { endpoint, transport } = client;
    if (!transport.login || transport !== this.transport) return false;
    client.close();
    this.#clients.set(endpoint.url, new EtcdClient(endpoint, withOwnLogin(transport)));
    return true;
  }

  #sitOutElection(options: Partial<LookOptions>): Promise<ListedView> {
    const giveUpAt = performance.now() + ELECTION_MS;
    const when = (error: unknown): boolean => mayBeElection(error) && performance.now() < giveUpAt;
    return retry(() => this.#lookForQuorum(options), { signal: options.signal ?? this.signal, when, capMs: PAUSE_MS });
  }

  async #lookForQuorum(options: Partial<LookOptions>): Promise<ListedView> {
    return this.#stayWith(requireQuorum(requireOneCluster(await this.look(options), this.#id)));
  }

  #stayWith(view: ListedView): ListedView {
    this.#id = view.clusterId;
    return this.#view = view;
  }

  [Symbol.dispose](): void {
    for (const client of this.#clients.values()) client.close();
  }
}

/** A stall can pass like an election. When nothing listens at any address, there is nothing to wait for. */
function mayBeElection(error: unknown): boolean {
  const { cause } = error as Error;
  return isKind(error, "unavailable") && (cause === undefined || isSilence(cause));
}
