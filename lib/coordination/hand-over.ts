import { AGAIN, NotYet } from "../cluster/cluster.ts";
import type { ClusterView, ListedView, MemberView } from "../cluster/view.ts";
import { messageOf, QuorateError } from "../core/errors.ts";
import { memberLabel } from "../core/member.ts";
import type { EtcdClient } from "../etcd/client.ts";
import { etcdSaid } from "../etcd/errors.ts";
import { moveLeader } from "../etcd/membership.ts";
import { getStatus } from "../etcd/status.ts";
import { scope, sleepUnlessAborted } from "../sys/time.ts";
import { whileProxiesHold } from "./hold.ts";
import type { Operation } from "./operation.ts";
import type { Reservation } from "./records.ts";
import { describeReservation, readReservation } from "./reservation.ts";

const HOLD_MS = 1000;
const MOVE_MS = 5000;
const POLL_MS = 5;
const MAX_MOVES = 5;

/** Member IDs. `prefer` names successors to choose first, if they are fit. */
export type LeaderGoal = { to: string } | { off: string; prefer?: string[] };

export interface LeaderMove {
  from: MemberView;
  /** The same as `from` when the goal already holds. */
  to: MemberView;
}

/** Some releases give their status only to root. To anybody else, the cluster would seem to have no leader. */
export function requireStatusRights(view: ClusterView): void {
  const denied = view.members.find(({ up, statusError }) => up && statusError?.kind === "denied");
  if (!denied || view.members.some(({ status }) => status)) return;
  throw new QuorateError("denied", "etcd does not give this user the members' status; use one with the root role", {
    cause: denied.statusError,
  });
}

/** Picks the next leader: a voter that is up and not reserved, and has the longest log. */
export function planLeaderMove(view: ClusterView, goal: LeaderGoal, reservation?: Reservation): LeaderMove {
  requireStatusRights(view);
  const from = view.members.find(({ id }) => id === view.leaderId);
  if (!from) throw new QuorateError("unavailable", "the cluster has no leader at the moment");
  if ("to" in goal ? goal.to === from.id : goal.off !== from.id) return { from, to: from };
  const unfit = (member: MemberView): string | undefined => {
    if (member.learner) return `${memberLabel(member)} is a learner`;
    if (!member.up) return `${memberLabel(member)} is not up (${member.problem})`;
    return member.id === reservation?.memberId ? describeReservation(reservation) : undefined;
  };
  const candidates = view.members.filter(({ id }) => "to" in goal ? id === goal.to : id !== from.id);
  if ("to" in goal && candidates.length === 0) throw new QuorateError("not-found", `no member has the ID ${goal.to}`);
  const preferred = (member: MemberView): number => Number("off" in goal && goal.prefer?.includes(member.id) === true);
  const logLength = (member: MemberView): number => member.status?.raftAppliedIndex ?? 0;
  const [to] = candidates.filter((member) => !unfit(member))
    .sort((a, b) => preferred(b) - preferred(a) || logLength(b) - logLength(a));
  if (to && !from.client) throw new NotYet("unavailable", `the leader, ${memberLabel(from)}: ${from.problem}`);
  if (to) return { from, to };
  const why = candidates.map(unfit).join("; ") || "it is the only member";
  throw new QuorateError("refused", `cannot move leadership off ${memberLabel(from)}: ${why}`);
}

/** Moves leadership until the goal holds. `refused` if no member can take over. */
export async function moveLeadership(
  { cluster, signal, log, dryRun }: Operation,
  goal: LeaderGoal,
): Promise<LeaderMove & { changed: boolean }> {
  let first: MemberView | undefined;
  let moves = 0;
  const { from, to } = await cluster.until<LeaderMove>(async (view) => {
    const reservation = await readReservation(cluster.anyClient(), view, { signal });
    const move = planLeaderMove(view, goal, reservation);
    first ??= move.from;
    if (move.from === move.to || dryRun) return { from: first, to: move.to };
    await handOver(view, move, { signal, log, reservation, earlierMoves: moves++ });
    return AGAIN;
  }, { signal, from: cluster.view, enough: (view) => reached(view, goal) });
  const changed = from.id !== to.id;
  const verb = dryRun ? "would move" : "moved";
  if (changed) log.info(`${verb} leadership from ${memberLabel(from)} to ${memberLabel(to)}`);
  return { from, to, changed };
}

interface HandOverOptions extends Pick<Operation, "signal" | "log"> {
  reservation: Reservation | undefined;
  earlierMoves: number;
}

/** One attempt, with the proxies holding their clients' bytes around it so that no write is stranded. */
export async function handOver(view: ListedView, { from, to }: LeaderMove, options: HandOverOptions): Promise<void> {
  if (options.earlierMoves >= MAX_MOVES) {
    throw new QuorateError("failed", `${memberLabel(from)} still leads after ${MAX_MOVES} moves; see etcd's log`);
  }
  const move = (): Promise<void> =>
    transfer(from.client!, to, options.signal).catch((error) => {
      throw etcdSaid(error, "not leader", "bad leader transferee")
        ? new NotYet("unavailable", messageOf(error))
        : error;
    });
  // Through a proxy, the hold would hold our own calls too.
  if (!from.direct || !to.direct || view.alarms.length > 0) await move();
  else {
    // At the successor, the write that ends the hold cannot be stranded itself.
    const hold = { clusterId: view.clusterId, maxMs: HOLD_MS, risk: "the move may delay a write" };
    await whileProxiesHold(to.client!, { ...options, ...hold }, move);
  }
}

/** The leader's own word is enough, so a dead member is not waited for. */
function reached(view: ClusterView, goal: LeaderGoal): boolean {
  const leader = view.members.find(({ id, up, status }) => up && id === view.leaderId && status?.leaderId === id);
  return leader !== undefined && ("to" in goal ? leader.id === goal.to : leader.id !== goal.off);
}

/** etcd answers MoveLeader only at its next heartbeat, 500 ms on k3s, so the successor is asked meanwhile. */
async function transfer(leader: EtcdClient, to: MemberView, parent: AbortSignal): Promise<void> {
  using moving = scope(parent);
  const { signal } = moving;
  const tookOver = async (): Promise<void> => {
    while (await sleepUnlessAborted(POLL_MS, signal)) {
      if ((await getStatus(to.client!, { signal }).catch(() => undefined))?.leaderId === to.id) return;
    }
  };
  await Promise.race([moveLeader(leader, to.id, { signal, timeoutMs: MOVE_MS }), tookOver()]);
}
