import type { Buffer } from "node:buffer";
import type { Cluster } from "../../cluster/cluster.ts";
import { messageOf, QuorateError } from "../../core/errors.ts";
import { plural } from "../../core/text.ts";
import { prefixRange } from "../../etcd/kv.ts";
import type { Logger, Reporting } from "../../sys/log.ts";
import { sleep } from "../../sys/time.ts";
import { isEncrypted } from "../encryption/envelope.ts";
import type { Keyring } from "../encryption/keyring.ts";
import { readKey } from "../key.ts";
import type { KeySource } from "../source.ts";
import { awaitCollector } from "./collector.ts";
import { LiveObjects } from "./live.ts";
import { mustSettle, writeOrder } from "./order.ts";
import { KeyRestorePlan, type ValueSpool } from "./plan.ts";
import { isWrite, type Skip, SKIPS } from "./rule.ts";
import { ReferenceCheck } from "./screen.ts";
import { selectNamespace, selectPrefixes } from "./selection.ts";
import { RestoreTarget, type Verdict } from "./target.ts";
import { findOrderProblem, requireOpenable } from "./unreadable.ts";

/** For the controllers to see one wave before the next. Nothing in etcd tells when they have. */
const SETTLE_MS = 2000;

export interface KeyRestoreRequest {
  source: KeySource;
  select: { prefixes: Buffer[] } | { namespace: string };
  /** The API server's --etcd-prefix, with its final slash, in latin1. */
  root: string;
  spool: ValueSpool;
  /** The API server's present keys. Values are written as they were stored, so these only read and check. */
  keyring?: Keyring;
  overwrite: boolean;
  /** Also write what Kubernetes may delete again, and a Service whose address is taken. */
  force: boolean;
  /** From `startingRevision`. */
  beganAt: number;
  dryRun: boolean;
  /** Hears of each batch once it is settled. */
  onBatch(verdicts: Verdict[], sourceRevision: number): Promise<void>;
}

export interface KeyRestoreResult {
  /** The source's. */
  revision: number;
  restored: number;
  skipped: number;
  skippedBecause: Record<Skip, number>;
}

/** The cluster's revision, from which on a change counts as made meanwhile. Ask before a slow source is opened. */
export async function startingRevision(cluster: Cluster, prefix: Buffer): Promise<number> {
  return (await readKey(cluster, prefixRange(prefix).key)).revision;
}

export async function restoreKeys(
  cluster: Cluster,
  request: KeyRestoreRequest,
  { log, progress }: Reporting,
): Promise<KeyRestoreResult> {
  const { source, select, keyring, force, dryRun } = request;
  const target = new RestoreTarget(cluster, request);
  const live = new LiveObjects(cluster, keyring);
  const plan = new KeyRestorePlan(request.spool, request.root, keyring);
  const revision = "prefixes" in select
    ? await selectPrefixes(select.prefixes, { source, plan, log, progress })
    : await selectNamespace(select.namespace, { source, plan, log, progress });
  await plan.finish();
  await requireOpenable(plan, target);
  const orderProblem = await findOrderProblem(plan, target);
  // Only --namespace promises a whole.
  if (orderProblem && "namespace" in select && !force) {
    throw new QuorateError("refused", `${orderProblem}; --force writes the oldest first; nothing was written`);
  }
  if (orderProblem) log.warn(orderProblem);
  if (!dryRun) await outwaitDeletions(cluster, plan, target, log);

  const references = new ReferenceCheck({ plan, live, source, force, log });
  const skippedBecause = Object.fromEntries(SKIPS.map((why) => [why, 0])) as Record<Skip, number>;
  const result = { revision, restored: 0, skipped: 0, skippedBecause };
  let encrypted = 0;
  let unsettledWave = Infinity;
  try {
    for (const { wave, positions } of plan.batches(writeOrder(plan))) {
      const verdicts = await target.judge(await plan.read(positions));
      if (!dryRun && wave > unsettledWave && verdicts.some(({ fate }) => isWrite(fate))) {
        await sleep(SETTLE_MS, cluster.signal);
        unsettledWave = Infinity;
      }
      await references.screen(verdicts);
      if (!dryRun) await target.write(verdicts, () => references.screenAgain());
      for (const [index, { kv, fate }] of verdicts.entries()) {
        result[isWrite(fate) ? "restored" : "skipped"]++;
        if (!isWrite(fate)) skippedBecause[fate]++;
        else if (isEncrypted(kv.value)) encrypted++;
        if (isWrite(fate) && mustSettle(plan, positions[index])) unsettledWave = wave;
      }
      await request.onBatch(verdicts, revision);
      progress.show(`${dryRun ? "would restore" : "restored"} ${result.restored}, skipped ${result.skipped}`);
    }
  } catch (error) {
    throw dryRun ? error : stoppedMidway(error, result.restored, target.inDoubt);
  }
  if (encrypted > 0 && !keyring) {
    const unchecked = `nothing checked that the API server can still open ${plural(encrypted, "encrypted value")}`;
    const order = "their owners cannot be read, so they come after all that could own them";
    log.warn(`${unchecked}, or that their owners exist; --encryption-config does both. Without it, ${order}`);
  }
  return result;
}

/** The wait itself writes, so a restore that has nothing to put back leaves it out. */
async function outwaitDeletions(
  cluster: Cluster,
  plan: KeyRestorePlan,
  target: RestoreTarget,
  log: Logger,
): Promise<void> {
  if (plan.dependents.size === 0) return;
  const firstWrite = await plan.writesAmong([...plan.keys.keys()], target).next();
  if (firstWrite.done) return;
  for (const [root, count] of plan.dependents) {
    // What the collector has deleted meanwhile is part of the same mistake.
    if (await awaitCollector(cluster, root, count, log)) target.acceptDeletions();
  }
}

function stoppedMidway(error: unknown, restored: number, inDoubt: boolean): unknown {
  if (restored === 0 && !inDoubt) return error;
  const kind = inDoubt ? "unknown" : error instanceof QuorateError ? error.kind : "failed";
  const done = `at least ${plural(restored, "key")} had been restored${
    inDoubt ? ", and a batch may yet be applied" : ""
  }`;
  const message = `${messageOf(error)}; ${done}; a second run goes on from there`;
  return new QuorateError(kind, message, { cause: error, details: { restored } });
}
