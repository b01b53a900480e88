import type { EtcdClient } from "../etcd/client.ts";
import { canPass } from "../etcd/errors.ts";
import { retry } from "../sys/retry.ts";
import type { Cluster } from "./cluster.ts";
import { findQuorum } from "./observe.ts";
import { membersUp } from "./view.ts";

const MAX_ATTEMPTS = 5;

/** One member that is up, for calls that any member can serve. Another takes its place when it fails. */
export class AnyMember {
  private constructor(
    readonly cluster: Cluster,
    readonly signal: AbortSignal,
    readonly clusterId: string,
    readonly kine: boolean,
    public client: EtcdClient,
  ) {}

  static async find(cluster: Cluster, signal: AbortSignal): Promise<AnyMember> {
    const view = await findQuorum(cluster, signal, { listOnly: true, until: (seen) => membersUp(seen).length > 0 });
    return new AnyMember(cluster, signal, view.clusterId, view.kine, membersUp(view)[0].client);
  }

  /** Only for calls that do no harm when they arrive twice. */
  repeatable<T>(call: (client: EtcdClient) => Promise<T>): Promise<T> {
    let attempts = 0;
    return retry(async () => {
      if (attempts++ > 0) this.client = (await AnyMember.find(this.cluster, this.signal)).client;
      return await call(this.client);
    }, { signal: this.signal, when: (error) => canPass(error) && attempts < MAX_ATTEMPTS });
  }
}
