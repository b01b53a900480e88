import { AGAIN, type Cluster, NotYet, type UntilOptions } from "../cluster/cluster.ts";
import { type ClusterView, type ListedView, membersUp } from "../cluster/view.ts";
import { type ErrorKind, messageOf, QuorateError } from "../core/errors.ts";
import type { CallOptions, EtcdClient } from "../etcd/client.ts";
import { EtcdError, etcdSaid, outcomeUnknown } from "../etcd/errors.ts";
import { type Logger, type Progress, type Reporting, sayingOnce } from "../sys/log.ts";
import { describeDown, type Obstacle, votersDown } from "./situation.ts";

const CHANGE_MS = 5000;
/** One missed answer does not make a member dead. */
const SILENCE_MS = 1000;
/** etcd counts a peer as connected after 5 s, so its "unhealthy cluster" passes by then if it ever does. */
const UNHEALTHY_MS = 8000;

export type StepName =
  | "reserve"
  | "drain"
  | "hand-over"
  | "remove"
  | "add"
  | "env-file"
  | "start"
  | "promote"
  | "update";

export interface Change {
  step: "add" | "promote" | "remove" | "update";
  /** "the removal of m1" */
  what: string;
  /** The member that must not be the one to serve the request. */
  avoidId?: string;
  /** etcd's refusals that the next look explains, or that pass. */
  passing: string[];
  call(client: EtcdClient, options: CallOptions): Promise<unknown>;
}

/** One command's loop of look, decide and act, and its record of what it has done. */
export class Operation {
  /** Taken, or in a dry run, to be taken. */
  readonly steps = new Set<StepName>();
  readonly signal: AbortSignal;
  readonly log: Logger;
  readonly progress: Progress;
  readonly once: Logger;
  /** Once it is too late to refuse, a voter that is down is waited for. */
  halfDone = false;
  #opening?: ListedView;
  #doubts = new Map<string, number>();
  #earlierDoubts = new Map<string, number>();
  #unsettled?: string;

  /** The first round is judged on the view that has just opened the cluster. */
  constructor(readonly cluster: Cluster, { signal, log, progress }: Reporting, readonly dryRun: boolean = false) {
    this.signal = signal;
    this.log = log;
    this.progress = progress;
    this.once = sayingOnce(log);
    this.#opening = cluster.view;
  }

  /** Runs `round` on one fresh view after another, until it has a result or meets something that cannot pass. */
  async repeat<T>(round: (view: ListedView) => Promise<T | typeof AGAIN>, options: UntilOptions<T> = {}): Promise<T> {
    const from = this.#opening;
    this.#opening = undefined;
    let judged = false;
    const rule = (view: ListedView): Promise<T | typeof AGAIN> => {
      [this.#earlierDoubts, this.#doubts] = [this.#doubts, new Map()];
      this.#unsettled = undefined;
      judged = true;
      return round(view);
    };
    const onWait = (error: unknown): void => {
      // A look without quorum bears out no doubt.
      if (!judged) this.#doubts.clear();
      judged = false;
      this.log.debug(`not yet: ${messageOf(error)}`);
      this.progress.show(messageOf(error));
    };
    try {
      return await this.cluster.until(rule, { signal: this.signal, ...options, from, onWait });
    } catch (cause) {
      if (this.#unsettled === undefined) throw cause;
      const message = `${this.#unsettled} was sent, but could not be read back (${messageOf(cause)})`;
      throw new QuorateError("unknown", `${message}; run the same command again`, { cause });
    } finally {
      this.#unsettled = undefined;
      this.#doubts.clear();
    }
  }

  /** The view that the next round will be judged on. Unlike a round, it reports an outage. */
  async refresh(): Promise<ListedView> {
    return this.#opening ??= await this.cluster.open({ signal: this.signal });
  }

  /** For a question that the member list alone answers: silent members are not waited for. */
  lookUp<T>(question: (view: ListedView) => Promise<T>): Promise<T> {
    const opening = this.#opening;
    return this.repeat((view) => {
      this.#opening = view === opening ? opening : undefined;
      return question(view);
    }, { enough: (view) => view.quorum });
  }

  /** Ends the round at an obstacle. A dry run waits for nobody, and fails as the deadline would. */
  stopAt(obstacle: Obstacle): never {
    const { step, kind, why } = obstacle;
    if (step === "refuse" && obstacle.doubtful) {
      if (this.halfDone) throw this.#waitFor(why);
      this.confirm("refusal", new NotYet(kind, why));
    }
    if (step === "refuse" || (this.dryRun && kind === "refused")) throw new QuorateError(kind, why);
    throw this.#waitFor(why, kind);
  }

  #waitFor(why: string, kind: ErrorKind = "unavailable"): NotYet {
    this.once.info(`waiting: ${why}`);
    return new NotYet(kind, why);
  }

  /** Throws `meanwhile` until every round for `forMs` has come here with this key. */
  confirm(key: string, meanwhile: NotYet, forMs: number = SILENCE_MS): void {
    const since = this.#earlierDoubts.get(key) ?? performance.now();
    this.#doubts.set(key, since);
    if (performance.now() - since < forMs) throw meanwhile;
  }

  did(step: StepName, message: string): void {
    this.steps.add(step);
    this.once.info(message);
  }

  /** Sends a change once. Unless etcd acknowledges it, it is the next view that says what happened. */
  async send(view: ClusterView, change: Change, signal: AbortSignal = this.signal): Promise<void> {
    // etcd judges by the links of the member that is asked, and the leader has one to every voter that is up.
    const leader = membersUp(view).find(({ id, direct }) => direct && id === view.leaderId && id !== change.avoidId);
    const client = leader?.client ?? this.cluster.anyClient(change.avoidId);
    signal.throwIfAborted();
    this.#unsettled = change.what;
    try {
      await change.call(client, { signal, timeoutMs: CHANGE_MS });
      this.steps.add(change.step);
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
    if (etcdSaid(error, "unhealthy")) this.once.info(`waiting: ${settling.message}`);
    if (down.length === 0) return settling;
    if (etcdSaid(error, "unhealthy")) this.confirm("unhealthy", settling, UNHEALTHY_MS);
    const why = `${refusal}: ${describeDown(down)}; bring it back first`;
    return this.halfDone ? this.#waitFor(why) : new QuorateError("refused", why);
  }
}
