// What a role has to work with.
import type { Cluster } from "../../cluster/cluster.ts";
import { Operation } from "../../coordination/operation.ts";
import { DeadlinePassed, messageOf } from "../../core/errors.ts";
import { loggerOf } from "../../sys/log.ts";
import { type Scope, scope } from "../../sys/time.ts";
import type { BackupKeeper } from "../backups/keeper.ts";
import type { LocalNode } from "../local/local-node.ts";
import type { PassOn } from "../process/child-log.ts";
import type { SessionEnding } from "../rules/child.ts";
import type { ParseSettings } from "../settings/settings.ts";
import type { TrialTimer } from "./trial-timer.ts";

export const ROUND_MS = 2000;
export const BUSY_ROUND_MS = 200;

/** One run of a node on one set of settings. */
export interface Session {
  node: LocalNode;
  backups: BackupKeeper;
  parse: ParseSettings;
  passOn: PassOn;
  env: Record<string, string>;
  /** Aborts when the session begins to end. Nothing new is begun after that. */
  ending: AbortSignal;
  /** Aborts once the proxy has stopped, when the role is to return. */
  signal: AbortSignal;
  whyEnding(): SessionEnding | undefined;
  trialTimer: TrialTimer;
  /** Makes the proxy follow the node's authority. */
  serveClients(): Promise<void>;
  /** Says that the node serves, unless one of its listeners has failed. */
  announce(why: string): Promise<void>;
  /** Ends the process, for systemd to start it again under its present unit. */
  exitForNewUnit(): void;
}

/** Bounds one step of a loop that runs for years. */
export function withTimeout(signal: AbortSignal, limitMs: number): Scope {
  return scope(signal, limitMs, () => new DeadlinePassed("this attempt took too long"));
}

/** Two of etcd's refusals are a part of every normal founding. */
function plainly(obstacle: string): string {
  if (obstacle.includes("(too many learner")) return "after another node's learner, since one joins at a time";
  return obstacle.replace(/^etcd refuses (.*) \(unhealthy cluster\) until/, "etcd allows $1 once");
}

/** Waits for a quorum. While the operation waits, the node's status says why, in the state that is given. */
export async function nodeOperation(
  node: LocalNode,
  cluster: Cluster,
  state: "joining" | "waiting" | undefined,
  signal: AbortSignal,
): Promise<Operation> {
  const show = (why: unknown): void => void (state && node.report(state, plainly(messageOf(why))));
  await cluster.until((view) => view, { signal, onWait: show });
  // The status logs the same words.
  const log = loggerOf((level, message, fields) =>
    node.log[state && message.startsWith("waiting") ? "debug" : level](message, fields)
  );
  return new Operation(cluster, { signal, log, progress: { show, clear: () => {} } });
}
