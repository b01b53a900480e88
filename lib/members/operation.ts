import { anyClient } from "../cluster/any-member.ts";
import type { Cluster } from "../cluster/cluster.ts";
import { observeQuorum } from "../cluster/observe.ts";
import { describeReservation, readReservation, Reserved } from "../cluster/reservation.ts";
import { type ClusterView, membersUp } from "../cluster/view.ts";
import { isKind, messageOf, QuorateError } from "../core/errors.ts";
import type { CallOptions, EtcdClient } from "../etcd/client.ts";
import { EtcdError, etcdSaid, outcomeUnknown } from "../etcd/errors.ts";
import type { Logger } from "../sys/log.ts";
import type { Progress, Reporting } from "../sys/progress.ts";
import { retry } from "../sys/retry.ts";
import { describeDown, type Obstacle, type Turn, votersDown } from "./situation.ts";

const CHANGE_MS = 5000;
/** One missed answer does not make a member dead. */
const SILENCE_MS = 1000;
/** etcd counts a peer as connected after 5 s, so its "unhealthy cluster" passes by then if it ever does. */
const UNHEALTHY_MS = 8000;

/** What a round returns to be run again at once, on a fresh view. */
export const AGAIN = Symbol("again");

export type StepName = "reserve" | "drain" | "hand-over" | "remove" | "add" | "env-file" | "start" | "promote";

export interface OperationOptions extends Reporting {
  dryRun: boolean;
}

export interface RepeatOptions<T> {
  /** Default: the operation's. */
  signal?: AbortSignal;
  /** The view is enough once this holds. */
  until?: (view: ClusterView) => boolean;
  /** Looks for an answer when there is no quorum. */
  withoutQuorum?: () => Promise<T | undefined>;
}

export interface Change {
  step: "add" | "promote" | "remove";
  /** "the removal of m1" */
  what: string;
  /** The member that must not be the one to serve the request. */
  avoidId?: string;
  /** etcd's refusals that the next look explains, or that pass. */
  passing: string[];
  call(client: EtcdClient, options: CallOptions): Promise<unknown>;
}

/** Ends a round. The next comes after a pause; at the deadline, this is the error. */
export class NotYet extends QuorateError {}

/** One command's loop of observe, decide and act, and its record of what it has done. */
export class Operation {
  /** Taken, or in a dry run, to be taken. */
  readonly steps = new Set<StepName>();
  readonly signal: AbortSignal;
  readonly log: Logger;
  readonly progress: Progress;
  readonly dryRun: boolean;
  readonly #said = new Set<string>();
  #doubts = new Map<string, number>();
  #earlierDoubts = new Map<string, number>();
  #unsettled?: string;

  constructor(readonly cluster: Cluster, options: OperationOptions) {
    this.signal = options.signal;
    this.log = options.log;
    this.progress = options.progress;
    this.dryRun = options.dryRun;
  }

  /** Runs `round` on one fresh view after another, until it has a result or meets something that cannot pass. */
  async repeat<T>(round: (view: ClusterView) => Promise<T | typeof AGAIN>, options: RepeatOptions<T> = {}): Promise<T> {
    const { signal = this.signal, until } = options;
    const attempt = async (): Promise<T | typeof AGAIN> => {
      [this.#earlierDoubts, this.#doubts] = [this.#doubts, new Map()];
      let view: ClusterView;
      try {
        view = await observeQuorum(this.cluster, { signal, until });
      } catch (error) {
        const result = isKind(error, "unavailable") ? await options.withoutQuorum?.() : undefined;
        if (result === undefined) throw error;
        this.#unsettled = undefined;
        return result;
      }
      this.#unsettled = undefined;
      return await round(view);
    };
    const when = (error: unknown): boolean => error instanceof NotYet || isKind(error, "unavailable");
    const onRetry = (error: unknown): void => {
      this.log.debug(`not yet: ${messageOf(error)}`);
      this.progress.show(messageOf(error));
    };
    try {
      for (;;) {
        const result = await retry(attempt, { signal, when, onRetry, capMs: 500 });
        if (result !== AGAIN) return result;
      }
    } catch (cause) {
      if (this.#unsettled === undefined) throw cause;
      const message = `${this.#unsettled} was sent, but could not be read back (${messageOf(cause)})`;
      throw new QuorateError("unknown", `${message}; run the same command again`, { cause });
    }
  }

  /** For a question that the member list alone answers: silent members are not waited for. */
  lookUp<T>(question: (view: ClusterView) => Promise<T>): Promise<T> {
    return this.repeat(question, { until: (view) => view.quorum });
  }

  /** Ends the round at an obstacle. A dry run waits for nobody, and fails as the deadline would. */
  stopAt(obstacle: Obstacle): never {
    const { step, kind, why } = obstacle;
    if (step === "refuse" && obstacle.doubtful) this.confirm("refusal", new NotYet(kind, why));
    if (step === "refuse" || (this.dryRun && kind === "refused")) throw new QuorateError(kind, why);
    this.sayOnce("info", `waiting: ${why}`);
    throw new NotYet(kind, why);
  }

  /** Throws `meanwhile` until every round for `forMs` has come here with this key. */
  confirm(key: string, meanwhile: NotYet, forMs: number = SILENCE_MS): void {
    const since = this.#earlierDoubts.get(key) ?? performance.now();
    this.#doubts.set(key, since);
    if (performance.now() - since < forMs) throw meanwhile;
  }

  sayOnce(level: "info" | "warn", message: string): void {
    if (!this.#said.has(message)) this.log[level](message);
    this.#said.add(message);
  }

  did(step: StepName, message: string): void {
    this.steps.add(step);
    this.sayOnce("info", message);
  }

  async readTurn(view: ClusterView): Promise<Turn> {
    const reservation = await readReservation(anyClient(view), view, { signal: this.signal });
    if (!reservation) return { state: "free" };
    return {
      state: "taken",
      memberId: reservation.memberId,
      leased: reservation.lease !== undefined,
      description: describeReservation(reservation),
      refusal: new Reserved(reservation).message,
    };
  }

  /** Sends a change once. Whatever comes back, it is the next view that says what happened. */
  async send(view: ClusterView, change: Change, signal: AbortSignal = this.signal): Promise<typeof AGAIN> {
    // etcd judges by the links of the member that is asked, and the leader has one to every voter that is up.
    const leader = membersUp(view).find(({ id, direct }) => direct && id === view.leaderId && id !== change.avoidId);
    const client = leader?.client ?? anyClient(view, change.avoidId);
    signal.throwIfAborted();
    this.#unsettled = change.what;
    try {
      await change.call(client, { signal, timeoutMs: CHANGE_MS });
      this.steps.add(change.step);
      return AGAIN;
    } catch (error) {
      if (!(error instanceof EtcdError)) throw error;
      if (outcomeUnknown(error)) this.steps.add(change.step);
      else this.#unsettled = undefined;
      throw this.#judge(error, view, change);
    }
  }

  #judge(error: EtcdError, view: ClusterView, { what, passing }: Change): QuorateError {
    const down = votersDown(view.members);
    const refusal = `etcd refuses ${what} (${error.said})`;
    if (etcdSaid(error, ...passing)) return new NotYet("unavailable", refusal);
    if (!etcdSaid(error, "unhealthy cluster", "not enough started members")) return error;
    const settling = new NotYet("unavailable", `${refusal} until every voter has been connected to its peers for 5s`);
    if (etcdSaid(error, "unhealthy")) this.sayOnce("info", `waiting: ${settling.message}`);
    if (down.length === 0) return settling;
    if (etcdSaid(error, "unhealthy")) this.confirm("unhealthy", settling, UNHEALTHY_MS);
    return new QuorateError("refused", `${refusal}: ${describeDown(down)}; bring it back first`);
  }
}
