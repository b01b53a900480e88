// Joins a node's parts for one run on one set of settings: its role, its listeners and its chores.
import { messageOf } from "../../core/errors.ts";
import { onAbort, scope, sleepUnlessAborted } from "../../sys/time.ts";
import { BackupKeeper } from "../backups/keeper.ts";
import { keepRenewing } from "../clients/timer.ts";
import type { LocalNode } from "../local/local-node.ts";
import type { PassOn } from "../process/child-log.ts";
import { hasChildProcess } from "../process/child.ts";
import { runEtcdRole } from "../roles/etcd/role.ts";
import { runKineRole } from "../roles/kine.ts";
import { runProxyRole } from "../roles/proxy.ts";
import { ROUND_MS, type Session } from "../roles/session.ts";
import { TrialTimer } from "../roles/trial-timer.ts";
import { SESSION_ENDINGS, type SessionEnding } from "../rules/child.ts";
import { failTrial, failureOf } from "../roles/trial.ts";
import type { ParseSettings } from "../settings/settings.ts";
import { followName, keepCertificates, keepSmall } from "./chores.ts";
import { Listeners } from "./listeners.ts";
import { requireFreePorts } from "./ports.ts";

const ROLES = { etcd: runEtcdRole, proxy: runProxyRole, kine: runKineRole };

export class SessionEnd {
  readonly #controller = new AbortController();
  #why?: SessionEnding;

  get signal(): AbortSignal {
    return this.#controller.signal;
  }

  get why(): SessionEnding | undefined {
    return this.#why;
  }

  /** Without a reason, it ends for an error. */
  call(why?: SessionEnding): void {
    if (why && SESSION_ENDINGS.indexOf(why) > SESSION_ENDINGS.indexOf(this.#why!)) this.#why = why;
    this.#controller.abort(new Error("the node's run on these settings ends"));
  }
}

export interface SessionOptions {
  parse: ParseSettings;
  env: Record<string, string>;
  passOn: PassOn;
  onReady(): Promise<void>;
}

export async function runSession(node: LocalNode, end: SessionEnd, options: SessionOptions): Promise<void> {
  const { settings, writer } = node;
  const ending = end.signal;
  // A node that has a proxy to run goes on without the ports that are taken.
  if (!node.mayServe && !await hasChildProcess(node.store)) await requireFreePorts(settings);
  const backups = new BackupKeeper(node, options.env);
  using listeners = new Listeners(node, backups, ending);
  using roleLife = scope(undefined);
  const giveUp = (): Promise<unknown> =>
    failTrial(writer, { message: "it took too long" }, { node, signal: ending }).catch((error) =>
      node.log.warn(messageOf(error))
    );
  const session: Session = {
    ...options,
    node,
    backups,
    ending,
    signal: roleLife.signal,
    whyEnding: () => end.why,
    trialTimer: new TrialTimer(writer, giveUp, ending),
    exitForNewUnit: () => end.call("new-unit"),
    serveClients: () => listeners.follow(),
    async announce(why: string): Promise<void> {
      await listeners.follow();
      if (ending.aborted) return;
      const failure = listeners.failure ? failureOf(listeners.failure) : undefined;
      await (failure ? node.report("failed", failure.message, { kind: failure.kind }) : node.report("serving", why));
      node.available = true;
    },
  };
  onAbort(ending, writer.onChange(() => node.followConfiguration() || end.call("settings")));
  await node.report("starting", `as ${settings.name}, with the peers ${settings.peers.join()}`);
  await listeners.follow();
  const { trial } = node.state;
  const fatal = (trial && !trial.failure) || !node.mayServe ? listeners.failure : undefined;
  if (fatal) end.call();
  // The proxy goes first, since its clients' watches would hold up etcd's stop.
  const stopped = new Promise<void>((resolve) => onAbort(ending, resolve))
    .then(() => listeners.stopProxy()).finally(() => roleLife.abort());
  if (fatal) return await stopped.then(() => Promise.reject(fatal));
  await options.onReady();
  const beside = [
    keepListening(listeners, ending),
    keepCertificates(node, ending),
    keepRenewing(node.store, options.env, node.log, ending),
    keepSmall(ending),
    stopped,
    followName(node, () => end.call("settings"), ending),
  ];
  await ROLES[settings.role](session).finally(() => (end.call(), Promise.all(beside)));
}

async function keepListening(listeners: Listeners, signal: AbortSignal): Promise<void> {
  while (await sleepUnlessAborted(ROUND_MS, signal)) if (listeners.failure) await listeners.follow();
}
