import type { EtcdClient } from "../etcd/client.ts";

export interface HealthyMember {
  client: EtcdClient;
  clusterId: string;
  memberId: string;
  /** Aborts when this member stops being healthy, or is drained while another could take over. */
  lost: AbortSignal;
}

/** What a running proxy offers to the work that goes on beside it. */
export interface ServingProxy {
  /** The addresses that it listens on. */
  listens: string[];
  /** Waits until a member of a real etcd cluster is healthy; one that is not drained, if there is one. */
  healthyMember(signal: AbortSignal): Promise<HealthyMember>;
  /**
   * Replaces the set of drained members. Resolves once their clients have been moved, which takes at most
   * `deadlineMs`, or have nowhere better to go. Says how many connections remain.
   */
  setDrained(memberIds: string[], deadlineMs: number): Promise<{ remaining: number }>;
  /**
   * Stops passing on clients' bytes, and resolves once requests in flight have had time to be answered.
   * It ends by itself after `maxMs`, or with `release`.
   */
  hold(maxMs: number): Promise<void>;
  release(): void;
}
