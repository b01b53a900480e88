// The node's side of `node restart`: try a program in its turn, and go back if it does not serve.
import { createHash } from "node:crypto";
import { createReadStream } from "node:fs";
import type { Cluster } from "../../cluster/cluster.ts";
import { isKind, messageOf, QuorateError } from "../../core/errors.ts";
import { isAtLeast } from "../../core/etcd-version.ts";
import { printable, quote } from "../../core/text.ts";
import { range, txn } from "../../etcd/kv.ts";
import { clusterVersionOf } from "../../inspect/status.ts";
import type { LocalNode } from "../state/local-node.ts";
import { etcdVersionOf } from "../member/etcd.ts";
import type { Started } from "../member/watch.ts";
import { FAILED_PROGRAM_FORMAT, FAILED_PROGRAM_KEY, type NodeRequest } from "../state/records.ts";
import { answerRequest } from "../state/requests.ts";
import type { Session } from "../session.ts";
import { mergeFlags } from "../state/settings.ts";

async function sha256Of(path: string): Promise<string> {
  const hash = createHash("sha256");
  for await (const chunk of createReadStream(path)) hash.update(chunk);
  return hash.digest("hex");
}

async function readFailure(
  cluster: Cluster,
  program: string,
  signal: AbortSignal,
): Promise<{ node: string; why: string } | undefined> {
  const read = await cluster.call((client) => range(client, { key: FAILED_PROGRAM_KEY }, { signal }), {
    signal,
    patient: true,
  });
  const mark = read.kvs[0] && FAILED_PROGRAM_FORMAT.tryDecode(read.kvs[0].value);
  return mark && mark.sha256 === await sha256Of(program).catch(() => "") ? mark : undefined;
}

/** When it returns, the node has its turn, and starts the program at its next start. */
export async function beginTrial(
  session: Session,
  { id, program = session.node.settings.program, patienceMs, force }: NodeRequest,
  { started, takeTurn, signal }: { started: Started; takeTurn(): Promise<void>; signal: AbortSignal },
): Promise<void> {
  const { node } = session;
  using cluster = node.connect(signal);
  const refuseFailed = async (): Promise<void> => {
    const failure = force ? undefined : await readFailure(cluster, program, signal);
    if (!failure || failure.node === node.settings.name) return;
    const remedy = "mend that, and try it there first; --force tries it here all the same";
    throw new QuorateError(
      "refused",
      printable(`this program has failed on ${failure.node} (${failure.why}); ${remedy}`),
    );
  };
  const changes = program !== started.program || await etcdVersionOf(program, node.folder) !== started.version;
  if (changes) {
    await refuseFailed();
    await node.report("waiting", "for a snapshot from before the change");
    await node.report("waiting", `for its turn; the snapshot is ${await session.backups.saveBeforeUpgrade(signal)}`);
  }
  await takeTurn();
  if (changes) await refuseFailed();
  await node.remember({ trial: { program, requestId: id, patienceMs } });
}

async function keepProgram(node: LocalNode, program: string): Promise<void> {
  const saved = mergeFlags(node.settings.saved, [`--etcd=${program}`]);
  await node.folder.saveFlags(saved);
  node.settings = { ...node.settings, saved, program };
  node.digest = await node.folder.digest(saved);
}

async function shareOutcome(node: LocalNode, cluster: Cluster, program: string, failure?: string): Promise<void> {
  const { signal } = cluster;
  const key = FAILED_PROGRAM_KEY;
  if (failure !== undefined) {
    const sha256 = await sha256Of(program).catch(() => "");
    const value = FAILED_PROGRAM_FORMAT.encode({ sha256, node: node.settings.name, why: failure });
    await txn(cluster.anyClient(), { then: [{ put: { key, value } }] }, { signal });
  } else if (await readFailure(cluster, program, signal)) {
    await txn(cluster.anyClient(), { then: [{ delete: { key } }] }, { signal });
  }
}

/** For a member that serves again. The others learn of a failure before `endTurn` lets the next one go. */
export async function concludeTrial(
  node: LocalNode,
  cluster: Cluster,
  started: Started,
  endTurn: () => Promise<void>,
): Promise<void> {
  const { trial } = node.memory;
  if (!trial) return await endTurn();
  const { program, failure, requestId } = trial;
  if (failure === undefined) await keepProgram(node, program);
  await shareOutcome(node, cluster, program, failure).catch((error) => {
    // Under an alarm the nodes go one at a time by hand, and this one must serve again before the next may.
    if (!isKind(error, "read-only")) throw error;
    node.log.warn(`the other nodes cannot be told how ${quote(program)} did: ${messageOf(error)}`);
  });
  await endTurn();
  const back = new QuorateError(
    "failed",
    `${quote(program)} did not serve: ${failure}; the member is back on etcd ${started.version}`,
  );
  await answerRequest(node.folder, requestId, failure === undefined ? `it serves on etcd ${started.version}` : back);
  await node.remember({ trial: undefined });
}

/** Says whether the old program is to be started now. Otherwise the turn stands, and keeps the other nodes waiting. */
export async function abandonTrial(node: LocalNode, failure: string, signal: AbortSignal): Promise<boolean> {
  const { trial, etcdVersion = "0" } = node.memory;
  const { program, requestId } = trial!;
  using cluster = node.connect(signal);
  const version = await cluster.look().then(
    (view) => clusterVersionOf(view, { signal, remainingMs: Infinity }),
    () => {},
  );
  if (signal.aborted) return true;
  const outgrown = version !== undefined && !isAtLeast(etcdVersion, version);
  if (trial!.failure === undefined && !outgrown) {
    node.log.error(`${failure}; going back to ${quote(node.settings.program)}`);
    await node.remember({ trial: { ...trial!, failure } });
    return true;
  }
  if (outgrown) await keepProgram(node, program);
  const why = outgrown
    ? `the cluster's version is ${version} now, so the old one cannot come back`
    : "the old one fails too";
  await answerRequest(
    node.folder,
    requestId,
    new QuorateError("failed", `${quote(program)} did not serve, and ${why}: ${failure}`),
  );
  await node.remember({ trial: undefined });
  return false;
}
