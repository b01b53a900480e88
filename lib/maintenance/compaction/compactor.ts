import type { Cluster } from "../../cluster/cluster.ts";
import { OtherCluster, refuseKine } from "../../cluster/view.ts";
import { messageOf } from "../../core/errors.ts";
import { LONG_CALL_MS } from "../../etcd/client.ts";
import { compact, COMPACT_KEY } from "../../etcd/compact.ts";
import { range, txn } from "../../etcd/kv.ts";
import type { Logger } from "../../sys/log.ts";
import { rest } from "../../sys/time.ts";

/** What a compactor remembers from its last round. */
export interface LastRound {
  /** The version of `compact_rev_key`. Whoever still finds it unchanged an interval later wins the round. */
  version: number;
  /** The store's revision, which the winner compacts to. */
  revision: number;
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
  while (await rest(intervalMs, signal)) {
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
      const { revision } = last;
      const version = claim.succeeded ? last.version + 1 : claim.results[0]?.range?.kvs[0]?.version ?? 0;
      last = { version, revision: claim.header.revision };
      if (!claim.succeeded) log.debug("another compactor won");
      else if (revision === 0) log.debug("began the compaction rounds");
      else if (await compact(client, { revision, physical: false }, call)) log.info("compacted", { revision });
    } catch (error) {
      const remedy = error instanceof OtherCluster ? options.otherClusterRemedy : undefined;
      if (!signal.aborted) log.warn("this round of compaction failed", { reason: messageOf(error), remedy });
    }
  }
}
