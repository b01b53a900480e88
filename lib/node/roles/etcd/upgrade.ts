// What the trial of another etcd program adds: a snapshot first, and word to the other nodes if it fails.
import { createHash } from "node:crypto";
import { createReadStream } from "node:fs";
import type { Cluster } from "../../../cluster/cluster.ts";
import { isKind, messageOf, QuorateError } from "../../../core/errors.ts";
import { printable, quote } from "../../../core/text.ts";
import { range, txn } from "../../../etcd/kv.ts";
import type { LocalNode } from "../../local/local-node.ts";
import { etcdVersionOf } from "../../process/program.ts";
import type { LaunchRecord } from "../../rules/child.ts";
import type { ChangeRequest } from "../../rules/state.ts";
import { FAILED_PROGRAM_FORMAT, FAILED_PROGRAM_KEY } from "../../state/entries.ts";
import type { Session } from "../session.ts";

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

/** When it returns, the node has its turn. */
export async function prepareUpgrade(
  { node, backups }: Session,
  { program = node.settings.program, force }: ChangeRequest,
  running: LaunchRecord,
  takeTurn: () => Promise<void>,
  signal: AbortSignal,
): Promise<void> {
  if (program === running.program && await etcdVersionOf(program, node.store) === running.etcdVersion) {
    return await takeTurn();
  }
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
  await refuseFailed();
  await node.report("waiting", "for a snapshot from before the change");
  await node.report("waiting", `for its turn; the snapshot is ${await backups.saveBeforeUpgrade(signal)}`);
  await takeTurn();
  await refuseFailed();
}

/** Writes down how the program on trial did, if there is one. */
export async function shareOutcome(node: LocalNode, cluster: Cluster): Promise<void> {
  const { change: { program } = {}, failure } = node.state.trial ?? {};
  if (!program) return;
  const [key, { signal }] = [FAILED_PROGRAM_KEY, cluster];
  try {
    if (failure) {
      const sha256 = await sha256Of(program).catch(() => "");
      const value = FAILED_PROGRAM_FORMAT.encode({ sha256, node: node.settings.name, why: failure.message });
      await txn(cluster.anyClient(), { then: [{ put: { key, value } }] }, { signal });
    } else if (await readFailure(cluster, program, signal)) {
      await txn(cluster.anyClient(), { then: [{ delete: { key } }] }, { signal });
    }
  } catch (error) {
    // Under an alarm the nodes go one at a time by hand, and this one must serve again before the next may.
    if (!isKind(error, "read-only")) throw error;
    node.log.warn(`the other nodes cannot be told how ${quote(program)} did: ${messageOf(error)}`);
  }
}
