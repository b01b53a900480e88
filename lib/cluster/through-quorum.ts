import { isKind, QuorateError } from "../core/errors.ts";
import type { EtcdClient } from "../etcd/client.ts";
import { retry } from "../sys/retry.ts";
import { scope } from "../sys/time.ts";
import type { Cluster } from "./cluster.ts";
import { observeQuorum } from "./observe.ts";
import { type ClusterView, membersUp } from "./view.ts";

const CLEANUP_MS = 4000;

/** A client for calls that any member can serve. `avoidId` names a member that is about to stop answering. */
export function anyClient(view: ClusterView, avoidId?: string): EtcdClient {
  const up = membersUp(view);
  const member = up.find(({ id }) => id !== avoidId) ?? up[0];
  if (!member) throw new QuorateError("unavailable", "no voter answers a quorum read");
  return member.client;
}

export interface ThroughQuorumOptions {
  signal: AbortSignal;
  avoidId?: string;
  /** More errors to wait out, beside `unavailable`. */
  alsoWhen?: (error: unknown) => boolean;
}

/**
 * Runs `work` on the first member found up, and again on a fresh one after each passing failure, so it must be safe
 * to repeat. The view has a current list, but says nothing of the other members' health.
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
