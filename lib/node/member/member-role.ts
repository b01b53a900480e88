// A node with an etcd member: decide, start, look after it, and decide again when it ends.
import { isKind, messageOf, QuorateError } from "../../core/errors.ts";
import { readWalOwner } from "../../etcd/wal.ts";
import { describeSkip } from "../../inspect/upgrade-checks.ts";
import { backoffMs } from "../../sys/retry.ts";
import { after, scope } from "../../sys/time.ts";
import { NodeChild } from "../child.ts";
import { answerRequest, pendingRequest, restUnlessAsked } from "../state/requests.ts";
import { restartOnFlags, type Session } from "../session.ts";
import { abandonTrial } from "../upgrade/trial.ts";
import { prepareEntrance, removeOwnMember, setAside } from "./entry.ts";
import { etcdArgs, etcdVersionOf } from "./etcd.ts";
import { stopGently } from "./turn.ts";
import { MemberWatch } from "./watch.ts";

const WAIT_MS = { first: 250, later: 2000, afterRounds: 240 };
const MAX_BACKOFF_MS = 30_000;
// The first pauses are short, and a run this long has worked.
const BACKOFF_STEPS = 3;
const STEADY_MS = 60_000;
const FAILED_AFTER_EXITS = 3;
const MAX_FRESH_JOINS = 3;

export async function runMemberRole(session: Session): Promise<void> {
  const { node, signal } = session;
  let [waits, exits, freshJoins] = [0, 0, 0];
  for (let pauseMs = 0; await restUnlessAsked(node.folder, pauseMs, signal);) {
    pauseMs = WAIT_MS[++waits < WAIT_MS.afterRounds ? "first" : "later"];
    let bootstrap: string[];
    try {
      await obeyWhileDown(session);
      signal.throwIfAborted();
      const entrance = await prepareEntrance(node, signal);
      await session.serveClients();
      if (entrance === "again") pauseMs = 0;
      if (typeof entrance === "string") continue;
      bootstrap = entrance.bootstrap;
    } catch (error) {
      if (signal.aborted) return;
      if (isKind(error, "usage") || (isKind(error, "refused") && node.state !== "joining")) throw error;
      await node.report("waiting", messageOf(error));
      continue;
    }
    const startedAt = performance.now();
    const failure = await runEtcd(session, bootstrap).catch(messageOf);
    if (performance.now() - startedAt > STEADY_MS) exits = 0;
    [waits, pauseMs] = [0, 0];
    if (failure === undefined || signal.aborted) continue;
    if (node.memory.trial && await abandonTrial(node, failure, signal)) continue;
    await node.report(++exits < FAILED_AFTER_EXITS ? "waiting" : "failed", `${failure}; it will be started again`);
    pauseMs = backoffMs(BACKOFF_STEPS * exits, Math.random(), MAX_BACKOFF_MS);
    if (node.memory.joining && freshJoins < MAX_FRESH_JOINS && await giveUpLearner(session)) freshJoins++;
  }
}

async function obeyWhileDown(session: Session): Promise<void> {
  const { folder, memory } = session.node;
  const request = await pendingRequest(folder);
  if (request?.flags) return await restartOnFlags(session, request);
  if (!request || memory.trial || session.node.state !== "failed") return;
  const remedy = 'to give it another program, run "quorate node up --etcd PATH"';
  await answerRequest(folder, request.id, new QuorateError("refused", `this node's etcd is not running; ${remedy}`));
}

/** Gives what went wrong, unless etcd was stopped on purpose. */
async function runEtcd(session: Session, bootstrap: string[]): Promise<string | undefined> {
  const { node, signal } = session;
  const { folder, settings, memory: { trial, etcdVersion } } = node;
  const program = trial && trial.failure === undefined ? trial.program : settings.program;
  const version = await etcdVersionOf(program, folder);
  const skip = etcdVersion && describeSkip(etcdVersion, version);
  if (skip) return skip;
  const args = [...etcdArgs(settings, folder, version), ...bootstrap];
  await using etcd = await NodeChild.start(program, args, { folder, passOn: session.passOn });
  await node.report("starting", `etcd ${version} runs as process ${etcd.process.pid}`, {
    program,
    etcdVersion: version,
  });
  using life = scope(signal);
  let failure: string | undefined;
  const fail = (why: string): void => life.abort(new Error(failure ??= `etcd ${why}`));
  etcd.ended.then(fail);
  using cluster = node.connect(life.signal);
  const watch = new MemberWatch(session, cluster, { program, version });
  const cancel = trial?.failure !== undefined
    ? undefined
    : trial && after(trial.patienceMs, () => node.memory.trial && fail("did not serve in time"));
  await watch.run(life.signal).finally(cancel);
  const outcome = failure;
  const stop = (): Promise<void> => etcd[Symbol.asyncDispose]();
  if (signal.aborted && etcd.running && watch.member?.up) await stopGently(node, watch.member, stop);
  return outcome;
}

/** etcd cannot always restart a learner that was killed early. Nothing is lost by joining afresh. */
async function giveUpLearner({ node, signal }: Session): Promise<boolean> {
  try {
    const id = (await readWalOwner(node.folder.walDir))?.memberId;
    using cluster = node.connect(signal);
    const learner = (await cluster.open()).members.find((member) => member.id === id && member.learner);
    if (!learner) return false;
    await removeOwnMember(node, learner, signal);
    await setAside(node);
    return true;
  } catch (error) {
    node.log.warn(`cannot join afresh: ${messageOf(error)}`);
    return false;
  }
}
