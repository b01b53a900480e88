import type { Buffer } from "node:buffer";
import type { Cluster } from "../../cluster/cluster.ts";
import type { ClusterView } from "../../cluster/view.ts";
import { isKind, messageOf } from "../../core/errors.ts";
import type { EtcdClient } from "../../etcd/client.ts";
import { EtcdError, etcdSaid } from "../../etcd/errors.ts";
import { type KeyValue, prefixRange } from "../../etcd/kv.ts";
import { WatchOvertaken, watchWrites } from "../../etcd/watch.ts";
import { garbageCounter } from "../../sys/garbage.ts";
import { type Scope, scope, sleep } from "../../sys/time.ts";

const PAUSE_MS = 250;

/** Every write under a prefix, from one watch, which moves to another member when its own fails. */
export class WriteFeed {
  readonly #begun = Promise.withResolvers<void>();
  readonly #countGarbage = garbageCounter();
  #watch?: { client: EtcdClient; life: Scope };
  #revision?: number;
  /** Why writes are not arriving just now. */
  problem?: string;
  /** Whether some were compacted before they could be seen. */
  skipped = false;

  constructor(readonly cluster: Cluster, readonly prefix: Buffer, readonly onWrite: (kv: KeyValue) => void) {}

  get begun(): Promise<void> {
    return this.#begun.promise;
  }

  /** Once it has begun, only the signal or a refusal ends it. */
  async run(signal: AbortSignal): Promise<never> {
    for (;;) {
      try {
        await this.cluster.call((client) => this.#watchOn(client, signal), { signal });
      } catch (error) {
        signal.throwIfAborted();
        // A token expires during a long watch, and the next look at the cluster logs in again.
        const passes = isKind(error, "unavailable") || etcdSaid(error, "invalid auth token", "auth store is old");
        if (this.#revision === undefined || !passes) throw error;
        this.problem = messageOf(error);
        if (error instanceof WatchOvertaken) [this.#revision, this.skipped] = [0, true];
        await sleep(PAUSE_MS, signal);
      }
    }
  }

  /** A frozen member leaves the watch open and silent, which would look like a quiet cluster. */
  leaveIfDown(view: ClusterView): void {
    const { client, life } = this.#watch ?? {};
    if (!client || view.members.some((member) => member.up && member.client === client)) return;
    life!.abort(new EtcdError("unavailable", client.endpoint, "timeout", "it stopped answering"));
  }

  async #watchOn(client: EtcdClient, signal: AbortSignal): Promise<void> {
    using life = scope(signal);
    this.#watch = { client, life };
    try {
      for await (
        const batch of watchWrites(client, prefixRange(this.prefix), this.#revision || undefined, life.signal)
      ) {
        this.#revision = batch.revision;
        this.problem = undefined;
        this.#begun.resolve();
        for (const kv of batch.kvs) {
          this.onWrite(kv);
          this.#countGarbage(kv.value.length);
        }
      }
    } catch (error) {
      if (!signal.aborted) this.problem = messageOf(error);
      throw error;
    }
  }
}
