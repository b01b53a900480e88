// The one loop around a child: take it over or start it, look after it, and start it again when it has ended.
import { messageOf } from "../../core/errors.ts";
import { backoffMs } from "../../sys/retry.ts";
import { scope } from "../../sys/time.ts";
import { findChild, type Launch, type LogTarget, NodeChild, stopLeftovers } from "../process/child.ts";
import { conditionBetweenRuns } from "../rules/change.ts";
import {
  childFits,
  childKeyOf,
  countExit,
  fateOfChild,
  isFailing,
  type LaunchRecord,
  mayTakeOver,
  type StartVerdict,
} from "../rules/child.ts";
import { configurationToRun } from "../rules/state.ts";
import type { Session } from "./session.ts";
import { carryOutRequest, failTrial } from "./trial.ts";

const WAIT_MS = { first: 250, later: 2000, afterRounds: 240 };
const MAX_BACKOFF_MS = 30_000;
/** The first pauses of the backoff are too short to be of use. */
const BACKOFF_STEPS = 3;

export type Prepared = Omit<Launch, "record"> & Pick<LaunchRecord, "etcdVersion" | "trusts" | "redated" | "heldBack">;

export interface ChildRole {
  name: "etcd" | "kine";
  log: LogTarget;
  /** How to start it, or whether to ask again at once or after a pause. */
  prepare(signal: AbortSignal): Promise<Prepared | "again" | "later">;
  /** For an error of `prepare`. */
  judge(error: unknown): StartVerdict;
  /** Returns when the child is to be stopped, or when the signal aborts. */
  watch(child: NodeChild, signal: AbortSignal): Promise<void>;
  /** For a node that stops. Default: at once. */
  stopGently?(child: NodeChild): Promise<void>;
  /** Whether its last exit says nothing of the settings or the program on trial. */
  blamesData?(): boolean;
  /** `exits` counts the failures in a row. */
  afterFailure?(failure: string, exits: number): Promise<void>;
}

export async function supervise(session: Session, role: ChildRole): Promise<void> {
  const { node, ending } = session;
  let [waits, exits, looksAround] = [0, 0, true];
  const waitMs = (): number => WAIT_MS[++waits < WAIT_MS.afterRounds ? "first" : "later"];
  for (let pauseMs = 0; await node.sleepUnlessAsked(pauseMs, ending);) {
    const startedAt = performance.now();
    let failure: string | undefined;
    try {
      const found = looksAround ? await takeOver(session, role) : undefined;
      looksAround = false;
      const child = found ?? await start(session, role, isFailing(exits));
      if (typeof child === "string") {
        pauseMs = child === "again" ? 0 : waitMs();
        continue;
      }
      failure = await lookAfter(session, role, child);
    } catch (error) {
      if (ending.aborted) return;
      const verdict = role.judge(error);
      if (verdict === "fatal") throw error;
      if (verdict === "wait") {
        await node.report("waiting", messageOf(error));
        pauseMs = waitMs();
        continue;
      }
      failure = messageOf(error);
    }
    [waits, pauseMs, looksAround] = [0, 0, true];
    if (failure === undefined || ending.aborted) continue;
    const goesBack = !role.blamesData?.() &&
      await failTrial(node.writer, { message: failure }, { node, signal: ending })
        .catch((error) => void node.log.warn(messageOf(error)));
    if (goesBack) continue;
    exits = countExit(exits, performance.now() - startedAt);
    await node.report(isFailing(exits) ? "failed" : "waiting", `${failure}; it will be started again`);
    pauseMs = backoffMs(BACKOFF_STEPS * exits, Math.random(), MAX_BACKOFF_MS);
    await role.afterFailure?.(failure, exits);
  }
}

function fits({ node: { state, writer, settings } }: Session, record: LaunchRecord): boolean {
  return childFits(record, childKeyOf(configurationToRun(state, writer.secrets)), state.trial, settings.ownIps);
}

async function takeOver(session: Session, role: ChildRole): Promise<NodeChild | undefined> {
  const { node, node: { store } } = session;
  const found = await findChild(store);
  const wanted = found && node.authority && fits(session, found.record) &&
    mayTakeOver(node.state, role.name, await store.hasData());
  await stopLeftovers(store, node.log, wanted ? found : undefined);
  if (!wanted) return undefined;
  const child = NodeChild.takeOver(found, role.log);
  await reportChild(session, role, child, "still runs");
  return child;
}

async function start(session: Session, role: ChildRole, failing: boolean): Promise<NodeChild | "again" | "later"> {
  const { node, ending } = session;
  const hasStore = role.name === "kine" || await node.store.hasData();
  if (await carryOutRequest(session, conditionBetweenRuns(node.state, hasStore, failing), ending)) return "again";
  const { configuration, state: { trial } } = node;
  const prepared = await role.prepare(ending);
  await session.serveClients();
  if (typeof prepared === "string") return prepared;
  ending.throwIfAborted();
  const [{ etcdVersion, trusts, redated, heldBack }, { program, bindIp }] = [prepared, node.settings];
  const changeId = trial?.failure ? undefined : trial?.change.id;
  const record = { key: childKeyOf(configuration), program, bindIp, changeId, etcdVersion, trusts, redated, heldBack };
  const child = await NodeChild.start(node.store, { ...prepared, record }, role.log);
  await reportChild(session, role, child, "runs");
  return child;
}

function reportChild({ node }: Session, { name }: ChildRole, { pid, record }: NodeChild, verb: string): Promise<void> {
  const { program, etcdVersion } = record!;
  const details = etcdVersion === undefined ? {} : { program, etcdVersion };
  return node.report("starting", `${[name, etcdVersion].filter(Boolean).join(" ")} ${verb} as process ${pid}`, details);
}

/** Gives what went wrong, unless the child was stopped or left running on purpose. */
async function lookAfter(session: Session, role: ChildRole, child: NodeChild): Promise<string | undefined> {
  const { node, signal } = session;
  await using _stopped = child;
  using life = scope(signal);
  let failure: string | undefined;
  child.ended.then((how) => life.abort(new Error(failure = `${role.name} ${how}`)));
  const endIfUnfit = (): void => {
    if (!fits(session, child.record!)) life.abort(new Error(`${role.name} is to be restarted`));
  };
  endIfUnfit();
  session.trialTimer.restartFor(child.record!.changeId);
  await role.watch(child, life.signal).finally(node.writer.onChange(endIfUnfit));
  if (!child.running) return await child.ended.then(() => failure);
  const fitting = fits(session, child.record!);
  const fate = fateOfChild(fitting, signal.aborted ? { ending: session.whyEnding() } : undefined);
  if (!fitting) await node.report("waiting", `for ${role.name} to stop, for a restart`);
  if (fate === "leave") child.release();
  if (fate === "stop-gently") await role.stopGently?.(child);
}
