import { posix } from "node:path";
import type { Cluster } from "../cluster/cluster.ts";
import { limitsWithin } from "../cluster/look.ts";
import { clusterIdOf, type ClusterView, membersUp, type MemberView, requireQuorum } from "../cluster/view.ts";
import { isKind, messageOf, QuorateError } from "../core/errors.ts";
import { spareVoters } from "../core/quorum.ts";
import { quote } from "../core/text.ts";
import { range } from "../etcd/kv.ts";
import { listAlarms } from "../etcd/maintenance.ts";
import type { Deadline } from "../sys/deadline.ts";
import { sleep } from "../sys/time.ts";
import { hasDisagreement } from "./health.ts";

// By default etcd elects a new leader within 2 s. "No quorum" calls for drastic cures, so it is not said before that.
const ELECTION_MS = 3000;
const PAUSE_MS = 100;
// The default of kube-apiserver's --etcd-healthcheck-timeout.
const APISERVER_PATIENCE_MS = 2000;

export type TimeLeft = Pick<Deadline, "signal" | "remainingMs">;

/** A view to judge health by, in time for the deadline. An unreachable cluster is a view too; a refusal is thrown. */
export async function examine(cluster: Cluster, time: TimeLeft): Promise<ClusterView> {
  const electionEndsAt = performance.now() + Math.min(ELECTION_MS, 0.7 * time.remainingMs);
  let view = await cluster.look({ signal: time.signal, ...limitsWithin(time.remainingMs) });
  while (mayBeElecting(view) && performance.now() < electionEndsAt) view = await lookAgain(cluster, view, time);
  // Members are not asked at the same instant, so only a disagreement that lasts is one.
  if (hasDisagreement(view)) view = await lookAgain(cluster, view, time);
  throwRefusal(view, cluster);
  return await withAlarms(view, time);
}

function mayBeElecting({ quorum, kine, members, lockedOut }: ClusterView): boolean {
  if (lockedOut) return true;
  const answering = members.map((member) => ({ ...member, up: !!member.client && member.error?.kind !== "denied" }));
  return !quorum && !kine && spareVoters(answering) >= 0;
}

/** A member that was silent has had its time: it is not waited for again, and keeps its reason. */
async function lookAgain(cluster: Cluster, before: ClusterView, time: TimeLeft): Promise<ClusterView> {
  const silent = new Map(before.members.filter((member) => !member.client).map((member) => [member.id, member]));
  const answered = (member: MemberView): boolean =>
    silent.has(member.id) || member.error !== undefined ||
    (member.problem === undefined && (member.status ?? member.statusError) !== undefined);
  await sleep(PAUSE_MS, time.signal);
  const view = await cluster.look({
    signal: time.signal,
    ...limitsWithin(time.remainingMs),
    enough: ({ members, strangers }) =>
      members.length > 0 && members.every(answered) && strangers.length >= before.strangers.length,
  });
  if (clusterIdOf(view) !== clusterIdOf(before)) return before;
  return { ...view, members: view.members.map((member) => member.client ? member : silent.get(member.id) ?? member) };
}

/** Throws what no waiting cures, and what says nothing about the cluster's health: our credentials, another cluster. */
export function throwRefusal(view: ClusterView, cluster: Cluster): void {
  try {
    requireQuorum(view, cluster.id);
  } catch (error) {
    if (!isKind(error, "unavailable")) throw error;
  }
}

/** Alarms come with the status. Where that is kept for root, they are asked for, since not knowing is not "none". */
async function withAlarms(view: ClusterView, time: TimeLeft): Promise<ClusterView> {
  const up = membersUp(view);
  if (view.kine || up.length === 0 || !up.every((member) => member.statusError?.kind === "denied")) return view;
  try {
    return { ...view, alarms: await listAlarms(up[0].client, { signal: time.signal }) };
  } catch (cause) {
    if (!(cause instanceof QuorateError)) throw cause;
    throw new QuorateError(cause.kind, `the cluster has quorum, but its alarms cannot be read: ${cause.message}`, {
      cause,
    });
  }
}

export interface HealthKey {
  key: string;
  readable: boolean;
  reason: string;
}

/** kube-apiserver's own check: a linearizable read of `/PREFIX/health`, which need not exist. */
export async function readHealthKey(view: ClusterView, prefix: string, time: TimeLeft): Promise<HealthKey> {
  const key = posix.join("/", prefix, "health");
  const [member] = membersUp(view);
  if (!member) return { key, readable: false, reason: "no member is up" };
  try {
    const timeoutMs = Math.max(1, Math.min(APISERVER_PATIENCE_MS, 0.9 * time.remainingMs));
    await range(member.client, { key }, { signal: time.signal, timeoutMs });
    return { key, readable: true, reason: "it was read through quorum" };
  } catch (cause) {
    time.signal.throwIfAborted();
    if (!isKind(cause, "denied")) return { key, readable: false, reason: messageOf(cause) };
    throw new QuorateError("denied", `cannot read the health key ${quote(key)}: ${messageOf(cause)}`, { cause });
  }
}
