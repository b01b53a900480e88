import type { Buffer } from "node:buffer";
import type { Cluster } from "../../cluster/cluster.ts";
import { messageOf, QuorateError } from "../../core/errors.ts";
import { plural } from "../../core/text.ts";
import { type KeyValue, prefixRange } from "../../etcd/kv.ts";
import type { Reporting } from "../../sys/log.ts";
import { describeEnvelope, isEncrypted } from "../encryption/envelope.ts";
import type { Keyring } from "../encryption/keyring.ts";
import { EncryptionReport } from "../encryption/report.ts";
import { quoteKey } from "../escape.ts";
import { readKey } from "../key.ts";
import type { KeySource } from "../source.ts";
import { distinctPrefixes, isWrite, restoreBatches, type Skip } from "./rule.ts";
import { RestoreTarget, type Verdict } from "./target.ts";

export interface KeyRestoreRequest {
  source: KeySource;
  prefixes: Buffer[];
  /** The API server's present keys. Values are written as they were stored, so these only check. */
  keyring?: Keyring;
  overwrite: boolean;
  /** From `startingRevision`. */
  beganAt: number;
  dryRun: boolean;
  /** Hears of each batch once it is settled. */
  onBatch(verdicts: Verdict[]): Promise<void>;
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
  const { source, keyring, dryRun } = request;
  const target = new RestoreTarget(cluster, request);
  const skippedBecause = { same: 0, differs: 0, changed: 0, leaseGone: 0, reserved: 0 };
  const result = { revision: 0, restored: 0, skipped: 0, skippedBecause };
  const prefixes = distinctPrefixes(request.prefixes);
  const empty = new Set(prefixes);
  async function* pages(): AsyncGenerator<{ kvs: KeyValue[] }> {
    for (const prefix of prefixes) {
      for await (const page of source.scan(prefix)) {
        result.revision = page.revision;
        if (page.kvs.length > 0) empty.delete(prefix);
        yield page;
      }
    }
  }
  if (keyring) {
    progress.show("checking that the values can be opened");
    await requireReadable(target, restoreBatches(pages()), keyring);
  }
  let encrypted = 0;
  try {
    for await (const batch of restoreBatches(pages())) {
      const verdicts = await target.judge(batch);
      if (!dryRun) await target.write(verdicts);
      for (const { kv, fate } of verdicts) {
        result[isWrite(fate) ? "restored" : "skipped"]++;
        if (!isWrite(fate)) skippedBecause[fate]++;
        else if (isEncrypted(kv.value)) encrypted++;
      }
      await request.onBatch(verdicts);
      progress.show(`${dryRun ? "would restore" : "restored"} ${result.restored}, skipped ${result.skipped}`);
    }
  } catch (error) {
    throw dryRun ? error : stoppedMidway(error, result.restored, target.inDoubt);
  }
  const nothing = `at revision ${result.revision}, no key started with ${[...empty].map(quoteKey).join(" or ")}`;
  if (empty.size === prefixes.length) throw new QuorateError("not-found", `${nothing}; see "quorate kv history"`);
  if (empty.size > 0) log.warn(nothing);
  if (encrypted > 0 && !keyring) {
    const unchecked = `nothing checked that the API server can still open ${plural(encrypted, "encrypted value")}`;
    log.warn(`${unchecked}; --encryption-config does`);
  }
  return result;
}

/** One value that the API server cannot open makes it fail every list of that resource. */
async function requireReadable(
  target: RestoreTarget,
  batches: AsyncIterable<KeyValue[]>,
  keyring: Keyring,
): Promise<void> {
  const report = new EncryptionReport(keyring);
  for await (const batch of batches) {
    const suspects = batch.filter(({ key, value }) => {
      const opened = keyring.open(key, value);
      return !opened.plain || opened.doubtful;
    });
    for (const { kv, fate } of await target.judge(suspects)) if (isWrite(fate)) report.add(kv.key, kv.value);
  }
  const { unreadable, providers } = report.summary();
  if (!unreadable) return;
  const { key, problem } = providers[0].example!;
  const found = `the encryption configuration cannot open ${plural(unreadable, "value")}, such as that of "${key}"`;
  const message = `${found}, stored with ${describeEnvelope(providers[0])}: ${problem}`;
  throw new QuorateError("refused", `${message}; nothing was written`, { details: { unreadable, providers } });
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
