// What the node says of itself, to its log and to commands. The node decides nothing by it.
import { messageOf } from "../../core/errors.ts";
import { NODE_STATUS_FORMAT, type NodeState, type NodeStatus } from "../../discovery/presets/node.ts";
import { type Logger, rateLimited } from "../../sys/log.ts";
import type { NodeStore } from "../state/store.ts";

const WARN_EVERY_MS = 600_000;

export type StatusDetails = Partial<Omit<NodeStatus, "state" | "why" | "pid" | "atMs">>;

export class StatusReporter {
  #current: NodeStatus;
  #logged: string[] = [];
  #written?: NodeStatus;
  #writing: Promise<void> = Promise.resolve();
  readonly #sparingly: Logger;

  /** Commands go on finding the cluster by `before`, until the node knows better. */
  constructor(readonly store: NodeStore, readonly log: Logger, before: StatusDetails) {
    const { name = "", clusterId, endpoints = [], givenFiles, user, quorate } = before;
    const fixed = { state: "starting", why: "it loads its settings", settings: "" } as const;
    this.#current = {
      ...fixed,
      pid: Deno.pid,
      atMs: Date.now(),
      name,
      clusterId,
      endpoints,
      givenFiles,
      user,
      quorate,
    };
    this.#sparingly = rateLimited(log, 1, WARN_EVERY_MS);
  }

  get current(): NodeStatus {
    return this.#current;
  }

  /** So that a failure to load them is known to be about these settings. */
  beginOn(settings: string): void {
    this.#current = { ...this.#current, state: "starting", why: "it loads its settings", kind: undefined, settings };
  }

  /** It never fails. The details stay until they are given again, except for `kind`. */
  report(state: NodeState, why: string, details: StatusDetails = {}): Promise<void> {
    const before = this.#current;
    const next = { ...before, kind: undefined, state, why, ...details };
    if (JSON.stringify(next) !== JSON.stringify(before)) this.#current = { ...next, atMs: Date.now() };
    const line = `${state}: ${why}`;
    if (!this.#logged.includes(line)) {
      this.log[state === "failed" || state === "out" ? "error" : "info"](line);
      // A step that is tried and refused, over and over, goes back and forth between two lines.
      const retries = [before.state, state].every((each) => each === "waiting" || each === "joining");
      this.#logged = retries ? [...this.#logged.slice(-1), line] : [line];
    }
    return this.#writing = this.#writing.then(() => this.#write());
  }

  async #write(): Promise<void> {
    const status = this.#current;
    if (status === this.#written) return;
    await this.store.writeReport("status", NODE_STATUS_FORMAT.encode(status, 2))
      .then(() => this.#written = status, (error) => this.#sparingly.warn(messageOf(error)));
  }
}
