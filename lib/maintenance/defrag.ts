import { anyClient } from "../cluster/any-member.ts";
import type { Cluster } from "../cluster/cluster.ts";
import { requireStatusRights } from "../cluster/leader.ts";
import { findQuorum } from "../cluster/observe.ts";
import type { Reservation } from "../cluster/records.ts";
import { type Held, readReservation, Reserved, withReservation } from "../cluster/reservation.ts";
import type { ClusterView, MemberView } from "../cluster/view.ts";
import { messageOf, QuorateError } from "../core/errors.ts";
import { knownFaults } from "../core/etcd-version.ts";
import { type Member, memberLabel } from "../core/member.ts";
import { formatDuration, formatSize } from "../core/units.ts";
import { defragment } from "../etcd/defragment.ts";
import { outcomeUnknown } from "../etcd/errors.ts";
import { getStatus } from "../etcd/status.ts";
import { Deadline } from "../sys/deadline.ts";
import type { Reporting } from "../sys/progress.ts";
import { defragOrder, type Thresholds } from "./defrag-plan.ts";
import { awaitCaughtUp, observeSettled } from "./member-waits.ts";
import { checkStop, memberIn, type StopPermissions } from "./stop-check.ts";
import { lookAgain, vacate } from "./vacate.ts";

export interface DefragOptions extends Reporting {
  thresholds: Thresholds;
  /** Go on although the cluster serves nobody meanwhile, because other voters are down. */
  allowPause?: boolean;
  /** The same, and do not wait for a member that seems to be defragmenting. */
  force: boolean;
  dryRun: boolean;
  /**
   * The limit on each wait that may never end by itself, such as for a forgotten `maintenance begin`, so that runs from
   * cron do not pile up. It never applies to the defragmentation itself. 0 is none.
   */
  patienceMs: number;
}

export interface DefragOutcome {
  id: string;
  name: string;
  /** In a dry run, "defragmented" is what would happen, and the size after is an estimate. */
  result: "defragmented" | "not-needed" | "skipped";
  sizeBefore?: number;
  sizeAfter?: number;
  /** Why it was skipped. */
  problem?: string;
}

/** Defragments these voters one at a time, each under a reservation of its own, so that several runs share the work. */
export async function defragMembers(
  cluster: Cluster,
  members: Member[],
  options: DefragOptions,
): Promise<DefragOutcome[]> {
  const outcomes: DefragOutcome[] = [];
  const idsWith = (result: DefragOutcome["result"]): string[] =>
    outcomes.filter((outcome) => outcome.result === result).map(({ id }) => id);
  for (;;) {
    const view = await findQuorum(cluster, options.signal);
    requireStatusRights(view);
    const pending = members.map(({ id }) => id).filter((id) => !outcomes.some((outcome) => outcome.id === id));
    const [next] = defragOrder(view, pending, options.thresholds);
    if (!next) return [...outcomes, ...view.members.filter(({ id }) => pending.includes(id)).map(notNeeded)];
    options.progress.show(`${memberLabel(next)}: waiting for its turn`, outcomes.length / members.length);
    const outcome = options.dryRun ? await rehearse(view, next, options) : await withReservation(
      cluster,
      { member: next, operation: "defrag" },
      { ...options, force: true, onBusy: giveUpOnStanding(options.patienceMs) },
      (held) => takeTurn(cluster, { member: next, pending, done: idsWith("defragmented"), held }, options),
    );
    if (outcome) outcomes.push(outcome);
  }
}

/** A leased reservation ends with its command, so only one without a lease is given up on. */
function giveUpOnStanding(patienceMs: number): (other: Reservation) => void {
  const giveUpAt = performance.now() + (patienceMs || Infinity);
  return (other) => {
    if (other.lease !== undefined || performance.now() < giveUpAt) return;
    throw new QuorateError("refused", `gave up after ${formatDuration(patienceMs)}: ${new Reserved(other).message}`);
  };
}

function notNeeded({ id, name, status }: MemberView): DefragOutcome {
  return { id, name, result: "not-needed", sizeBefore: status?.dbSizeBytes, sizeAfter: status?.dbSizeBytes };
}

function permissions({ allowPause, force }: DefragOptions): StopPermissions {
  return { allowOutage: true, force: force || allowPause === true };
}

/** Skips a member that cannot be defragmented, and refuses one that the cluster cannot do without. */
function screen(view: ClusterView, member: MemberView, options: DefragOptions): DefragOutcome | undefined {
  const { log } = options;
  const { id, name, up, direct, status } = member;
  if (!up || !direct || !status) {
    const problem = member.problem ??
      (direct ? "it gives no status" : "its own client URLs do not answer, and another address may be a proxy");
    log.warn(`skipping ${memberLabel(member)}: ${problem}`);
    return { id, name, result: "skipped", problem };
  }
  const faults = knownFaults(status.version, "defrag");
  if (faults) {
    log.warn(`on ${memberLabel(member)}, ${faults.message}; keep a snapshot, and upgrade to ${faults.fixedIn}`);
  }
  const risk = checkStop(view, member, permissions(options));
  if (risk) log.warn(`clients will pause: ${risk}`);
}

async function rehearse(view: ClusterView, member: MemberView, options: DefragOptions): Promise<DefragOutcome> {
  const standing = await readReservation(anyClient(view), view, options);
  if (standing && standing.lease === undefined) throw new Reserved(standing);
  const { id, name, status } = member;
  return screen(view, member, options) ??
    { id, name, result: "defragmented", sizeBefore: status!.dbSizeBytes, sizeAfter: status!.dbSizeInUseBytes };
}

interface Turn {
  member: Member;
  pending: string[];
  done: string[];
  held: Held;
}

/** Gives no outcome if the member has become the leader while others still wait. */
async function takeTurn(cluster: Cluster, turn: Turn, options: DefragOptions): Promise<DefragOutcome | undefined> {
  const { pending, done, held: { reservation, signal } } = turn;
  const { log, progress, force, patienceMs } = options;
  using preparing = new Deadline(signal, patienceMs, true);
  const reporting = { log, progress, signal: preparing.signal };
  const view = await observeSettled(cluster, reporting, { force });
  const member = memberIn(view, turn.member);
  const order = defragOrder(view, pending, options.thresholds);
  if (!order.includes(member)) return notNeeded(member);
  if (member.id === view.leaderId && order.length > 1) return undefined;
  const skipped = screen(view, member, options);
  if (skipped) return skipped;
  await vacate(cluster, { view, member, reservation, prefer: done }, reporting);
  const last = await lookAgain(cluster, reservation, reporting.signal);
  checkStop(last, memberIn(last, member), permissions(options));
  signal.throwIfAborted();

  const startedAt = performance.now();
  const sizeBefore = member.status!.dbSizeBytes;
  const sizeAfter = await defragmentAndWait(cluster, member, options);
  const took = formatDuration(performance.now() - startedAt);
  log.info(`defragmented ${memberLabel(member)} in ${took}: ${formatSize(sizeBefore)} to ${formatSize(sizeAfter)}`);
  return { id: member.id, name: member.name, result: "defragmented", sizeBefore, sizeAfter };
}

/**
 * Gives the new size. It does not stop when the lease is lost: etcd would go on anyway, and a sole voter renews no lease
 * meanwhile.
 */
async function defragmentAndWait(cluster: Cluster, member: MemberView, options: DefragOptions): Promise<number> {
  const { signal, log, progress } = options;
  const label = memberLabel(member);
  const startedAt = performance.now();
  log.info(`defragmenting ${label}, ${formatSize(member.status!.dbSizeBytes)}`);
  const ticker = setInterval(
    () => progress.show(`defragmenting ${label}: ${formatDuration(performance.now() - startedAt)}`),
    200,
  );
  const failure = await defragment(member.client!, { signal }).then(() => undefined, (error: unknown) => error);
  clearInterval(ticker);
  if (signal.aborted) {
    log.warn(`${label} may still be defragmenting; that cannot be stopped, and the next run waits for it`);
    throw signal.reason;
  }
  if (failure !== undefined && !outcomeUnknown(failure)) throw failure;

  using waiting = new Deadline(signal, options.patienceMs, true);
  const back = memberIn(await awaitCaughtUp(cluster, member, { log, progress, signal: waiting.signal }), member);
  const { dbSizeBytes } = back.status ?? await getStatus(member.client!, { signal });
  if (failure === undefined || dbSizeBytes < member.status!.dbSizeBytes) return dbSizeBytes;
  const why = `the answer to the defragmentation of ${label} was lost (${messageOf(failure)})`;
  throw new QuorateError("unknown", `${why}; it serves again but is no smaller, so run the command again`);
}
