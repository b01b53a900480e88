import { isKind, QuorateError } from "../core/errors.ts";
import type { EtcdClient } from "../etcd/client.ts";
import { canPass } from "../etcd/errors.ts";
import { retry } from "../sys/retry.ts";
import { scope } from "../sys/time.ts";
import type { Cluster } from "./cluster.ts";
import { findQuorum, observeQuorum } from "./observe.ts";
import { type ClusterView, membersUp } from "./view.ts";

const MAX_ATTEMPTS = 5;
const CLEANUP_MS = 4000;

/** A client for calls that any member can serve. `avoidId` names a member that is about to stop answering. */
export function anyClient(view: ClusterView, avoidId?: string): EtcdClient {
  const up = membersUp(view);
  const member = up.find(({ id }) => id !== avoidId) ?? up[0];
  if (!member) throw new QuorateError("unavailable", "no voter answers a quorum read");
  return member.client;
}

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
    return new AnyMember(cluster, signal, view.clusterId, view.kine, anyClient(view));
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

export interface ThroughQuorumOptions {
  signal: AbortSignal;
  avoidId?: string;
  /** More errors to wait out, beside `unavailable`. */
  alsoWhen?: (error: unknown) => boolean;
}

/**
 * Runs `work` on the first member found up, and again on a fresh one after each passing failure, so it must be safe
 * to repeat. The view has a current list, but says nothing of the other members' health. Unlike `AnyMember`, which
 * reports an outage, this waits one out: a reservation must be kept and released through a member's restart.
 */
export function throughQuorum<T>(
  cluster: Cluster,
  { signal, avoidId, alsoWhen }: ThroughQuorumOptions,
  work: (client: EtcdClient, view: ClusterView & { clusterId: string }) => Promise<T>,
): Promise<T> {
  const until = (view: ClusterView): boolean => view.members.some((m) => m.up && m.direct && m.id !== avoidId);
  const attempt = async (): Promise<T> => {
    const view = await observeQuorum(cluster, { signal, listOnly: true, until });
    return await work(anyClient(view, avoidId), view);
  };
  const when = (error: unknown): boolean => isKind(error, "unavailable") || alsoWhen?.(error) === true;
  return retry(attempt, { signal, when, capMs: 500 });
}

/** For tidying up after the command's own signal has aborted. False if it could not be done in a few seconds. */
export async function tidyUp(work: (signal: AbortSignal) => Promise<unknown>): Promise<boolean> {
  using limit = scope(undefined, CLEANUP_MS);
  return await work(limit.signal).then(() => true, () => false);
}
