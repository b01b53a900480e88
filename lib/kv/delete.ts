import { Buffer } from "node:buffer";
import { Cluster } from "../cluster/cluster.ts";
import { countPrefix } from "../cluster/scan.ts";
import { QuorateError } from "../core/errors.ts";
import { plural } from "../core/text.ts";
import { COMPACT_KEY, type Condition, lastChangedAt, prefixRange, txn, wireRange } from "../etcd/kv.ts";
import { isNospace } from "../etcd/maintenance.ts";
import { quoteKey } from "./escape.ts";
import { readKey, requireRevision, sendChange, untilUnraced } from "./key.ts";

// A large range takes etcd a while.
const DELETE_MS = 60_000;

export interface DeleteOptions {
  force: boolean;
  dryRun: boolean;
}

/** Returns how many keys went. */
export function deleteKey(
  cluster: Cluster,
  key: Buffer,
  options: DeleteOptions & { ifRevision?: number },
): Promise<number> {
  return untilUnraced(key, async () => {
    const { kv, revision } = await readKey(cluster, key);
    if (!kv) return 0;
    requireRevision(key, kv, options.ifRevision);
    if (key.toString() === COMPACT_KEY && !options.force) throw compactKeyRefusal();
    if (options.dryRun) return 1;
    const guard: Condition = options.ifRevision === undefined
      ? { key, field: "version", is: ">", value: 0 }
      : lastChangedAt(key, kv.modRevision);
    return await sendChange(
      key,
      () => deleteIf(cluster, guard, revision),
      async () => (await readKey(cluster, key)).kv ? undefined : 1,
    );
  });
}

/** Returns how many keys went. No key that was created after the count is among them. */
export function deletePrefix(
  cluster: Cluster,
  prefix: Buffer,
  options: DeleteOptions & { expectCount: number },
): Promise<number> {
  return untilUnraced(prefix, async () => {
    const { revision, count } = await countPrefix(cluster, prefix);
    if (count === 0) return 0;
    if (count !== options.expectCount) {
      const found = `${quoteKey(prefix)} is the prefix of ${plural(count, "key")}, not of ${options.expectCount}`;
      const message = `${found}, so nothing was deleted; look at them with "quorate kv list --keys-only"`;
      throw new QuorateError("refused", message, { details: { count } });
    }
    const coversCompactKey = COMPACT_KEY.startsWith(prefix.toString()) &&
      (await readKey(cluster, Buffer.from(COMPACT_KEY))).kv;
    if (coversCompactKey && !options.force) throw compactKeyRefusal();
    if (options.dryRun) return count;
    return await sendChange(
      prefix,
      () =>
        deleteIf(cluster, { ...prefixRange(prefix), field: "createRevision", is: "<", value: revision + 1 }, revision),
      async () => (await countPrefix(cluster, prefix)).count === 0 ? count : undefined,
    );
  });
}

function compactKeyRefusal(): QuorateError {
  return new QuorateError(
    "refused",
    `deleting ${COMPACT_KEY} can crash a running kube-apiserver; --force accepts that`,
  );
}

/** Deletes the guard's range if the guard holds, as it did at the revision `checkedAt`. */
async function deleteIf(cluster: Cluster, guard: Condition, checkedAt: number): Promise<number | undefined> {
  const call = { signal: cluster.signal, timeoutMs: DELETE_MS };
  try {
    const { succeeded, results } = await txn(cluster.anyClient(), { when: [guard], then: [{ delete: guard }] }, call);
    return succeeded ? results[0].deleted : undefined;
  } catch (error) {
    if (!isNospace(error)) throw error;
    // Over its quota, an older etcd refuses every transaction. Nobody can write then, so the guard holds
    // unless somebody wrote before the alarm.
    if ((await readKey(cluster, Buffer.from(COMPACT_KEY))).revision !== checkedAt) return undefined;
    return Number((await cluster.anyClient().rpc(call).kv.deleteRange(wireRange(guard))).deleted);
  }
}
