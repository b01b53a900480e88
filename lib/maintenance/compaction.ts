import { Cluster } from "../cluster/cluster.ts";
import { OtherCluster, refuseKine } from "../cluster/view.ts";
import { messageOf, QuorateError } from "../core/errors.ts";
import { LONG_CALL_MS } from "../etcd/client.ts";
import {
  announcedIn,
  compact,
  COMPACT_KEY,
  isUncompacted,
  type KeyValue,
  lastChangedAt,
  oldestRevision,
  range,
  txn,
} from "../etcd/kv.ts";
import { isNospace } from "../etcd/maintenance.ts";
import type { Logger } from "../sys/log.ts";
import { sleepUnlessAborted } from "../sys/time.ts";

const MAX_RACES = 10;
const IDLE_WINNER = `wins the rounds of ${COMPACT_KEY} and does not compact; it may lack etcd's root role`;

export interface History {
  current: number;
  /** The oldest revision that can be read. */
  oldest: number;
  /** `compact_rev_key`, if it exists. */
  mark?: Pick<KeyValue, "value" | "modRevision">;
}

export interface Compaction {
  changed: boolean;
  currentRevision: number;
  compactedRevision: number;
  compactKey: "absent" | "current" | "updated" | "stale";
}

/** The oldest revision that remains when `keep` are kept behind the current one. */
export function compactionTarget({ current, oldest, mark }: History, keep: number): number {
  // Our own write to the key does not count, or a second run would always find one more revision to drop.
  const endsWithOwnWrite = mark?.modRevision === current && mark.value.toString() === String(current - 1 - keep);
  return Math.max(oldest, current - keep - (endsWithOwnWrite ? 1 : 0));
}

/** A higher revision stands: another compactor has announced it, and apiservers may have acted on it. */
export function markIsBehind({ current, mark }: History, revision: number): boolean {
  if (!mark) return false;
  const text = mark.value.toString();
  return !/^\d+$/.test(text) || Number(text) > current || (revision > 1 && Number(text) < revision);
}

export function readHistory(cluster: Cluster): Promise<History> {
  return cluster.call(async (client) => {
    const { header, kvs } = await range(client, { key: COMPACT_KEY }, cluster.longCall);
    return {
      current: header.revision,
      oldest: await oldestRevision(client, header.revision, cluster.longCall),
      mark: kvs[0],
    };
  });
}

/** Raises `compact_rev_key` to `revision`. It never creates the key. */
export async function announceCompaction(cluster: Cluster, revision: number): Promise<Compaction["compactKey"]> {
  for (let races = 0; races < MAX_RACES; races++) {
    const outcome = await cluster.call(async (client) => {
      const { header, kvs: [mark] } = await range(client, { key: COMPACT_KEY }, cluster.longCall);
      if (!mark) return "absent";
      if (!markIsBehind({ current: header.revision, oldest: revision, mark }, revision)) return "current";
      const { succeeded } = await txn(client, {
        when: [lastChangedAt(COMPACT_KEY, mark.modRevision)],
        then: [{ put: { key: COMPACT_KEY, value: String(revision) } }],
      }, cluster.longCall);
      return succeeded ? "updated" : undefined;
    });
    if (outcome) return outcome;
  }
  throw new QuorateError("refused", `${COMPACT_KEY} keeps changing under us; look for a compactor that runs too often`);
}

export async function compactOnce(
  cluster: Cluster,
  options: { keep: number; dryRun: boolean; log: Logger },
): Promise<Compaction> {
  const history = await readHistory(cluster);
  const revision = compactionTarget(history, options.keep);
  let compactKey: Compaction["compactKey"] = history.mark ? "current" : "absent";
  if (markIsBehind(history, revision)) compactKey = "updated";
  if (!options.dryRun) {
    try {
      // As in the apiserver's protocol, the key is written first.
      compactKey = await announceCompaction(cluster, revision);
    } catch (error) {
      if (!isNospace(error)) throw error;
      compactKey = "stale";
      options.log.warn(`NOSPACE keeps ${COMPACT_KEY} from being written; "quorate recover nospace" cures both`);
    }
    if (revision > history.oldest) {
      const call = { signal: cluster.signal, timeoutMs: 0 };
      await cluster.call((client) => compact(client, { revision, physical: true }, call));
    }
  }
  const changed = revision > history.oldest || compactKey === "updated";
  return { changed, currentRevision: history.current, compactedRevision: revision, compactKey };
}

/** What a compactor remembers from its last round. */
interface LastRound {
  /** The version of `compact_rev_key`. Whoever still finds it unchanged an interval later wins the round. */
  version: number;
  /** The store's revision, which the winner compacts to. */
  revision: number;
  /** The revision that another winner has announced. */
  announced?: number;
}

const NO_ROUND: LastRound = { version: 0, revision: 0 };

export interface CompactorOptions {
  intervalMs: number;
  signal: AbortSignal;
  log: Logger;
  beforeRound?: () => Promise<unknown>;
  /** What the operator must do when another cluster answers. Compaction cannot be undone, so it never follows by itself. */
  otherClusterRemedy?: string;
}

/** Takes part in kube-apiserver's compaction protocol until the signal aborts. It never rejects. */
export async function runCompactor(connect: () => Cluster, options: CompactorOptions): Promise<void> {
  const { intervalMs, signal, log } = options;
  const call = { signal, timeoutMs: LONG_CALL_MS, requireLeader: true };
  let last = NO_ROUND;
  let clusterId: string | undefined;
  while (await sleepUnlessAborted(intervalMs, signal)) {
    try {
      await options.beforeRound?.();
      using cluster = connect();
      refuseKine(await cluster.open({ listOnly: true, enough: ({ quorum }) => quorum }), "support for compaction");
      const client = cluster.anyClient();
      const { header } = await range(client, { key: COMPACT_KEY, countOnly: true }, call);
      // After a restore, the remembered revision belongs to another history.
      if (header.clusterId !== clusterId || header.revision < last.revision) last = NO_ROUND;
      clusterId = header.clusterId;
      const claim = await txn(client, {
        when: [{ key: COMPACT_KEY, field: "version", is: "=", value: last.version }],
        then: [{ put: { key: COMPACT_KEY, value: String(last.revision) } }],
        otherwise: [{ get: { key: COMPACT_KEY } }],
      }, call);
      const { revision, announced } = last;
      const mark = claim.results[0]?.range?.kvs[0];
      const version = claim.succeeded ? last.version + 1 : mark?.version ?? 0;
      last = { version, revision: claim.header.revision, announced: announcedIn(mark, claim.header.revision) };
      if (!claim.succeeded) {
        log.debug("another compactor won");
        if (announced && await isUncompacted(client, announced, call)) {
          await compact(client, { revision: announced, physical: false }, call);
          log.warn(`compacted for another client, which ${IDLE_WINNER}`, { revision: announced });
        }
      } else if (revision === 0) log.debug("began the compaction rounds");
      else if (await compact(client, { revision, physical: false }, call)) log.info("compacted", { revision });
    } catch (error) {
      const remedy = error instanceof OtherCluster ? options.otherClusterRemedy : undefined;
      if (!signal.aborted) log.warn("this round of compaction failed", { reason: messageOf(error), remedy });
    }
  }
}
