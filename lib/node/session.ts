import { DeadlinePassed, messageOf } from "../core/errors.ts";
import { Operation } from "../coordination/operation.ts";
import type { Cluster } from "../cluster/cluster.ts";
import { noProgress, type Reporting } from "../sys/log.ts";
import { type Scope, scope } from "../sys/time.ts";
import type { BackupKeeper } from "./backups/keeper.ts";
import type { LocalNode } from "./state/local-node.ts";
import type { NodeRequest } from "./state/records.ts";
import { answerRequest } from "./state/requests.ts";

/** One run of a node on one set of settings, as its role's loop sees it. */
export interface Session {
  node: LocalNode;
  backups: BackupKeeper;
  /** Aborts when the role is to stop its child and return. */
  signal: AbortSignal;
  env: Record<string, string>;
  /** Takes a line of the child's log. */
  passOn(line: string): void;
  /** Makes the proxy follow the node's authority. If it cannot listen, the session ends. */
  serveClients(): Promise<void>;
  /** Ends the process, for its service manager to start it again. */
  restart(): void;
}

/** For a request with new settings, once the node has its turn or needs none. */
export async function restartOnFlags(session: Session, { id, flags }: NodeRequest): Promise<void> {
  const { folder } = session.node;
  await folder.saveFlags(flags!);
  await answerRequest(folder, id, "the node restarts on its new settings");
  session.restart();
}

/** Bounds one step of a loop that runs for years. */
export function attempt(signal: AbortSignal, limitMs: number): Scope {
  return scope(signal, limitMs, () => new DeadlinePassed("this attempt took too long"));
}

export function reportingOf({ log }: LocalNode, signal: AbortSignal): Reporting {
  return { signal, log, progress: noProgress };
}

/** Waits for a quorum. While the operation waits, the node's status says why, in the state that is given. */
export async function nodeOperation(
  node: LocalNode,
  cluster: Cluster,
  state: "joining" | "waiting" | undefined,
  signal: AbortSignal,
): Promise<Operation> {
  const show = (why: unknown): void => void (state && node.report(state, messageOf(why)));
  await cluster.until((view) => view, { signal, onWait: show });
  return new Operation(cluster, { signal, log: node.log, progress: { show, clear: () => {} } });
}
