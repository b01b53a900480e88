import type { ListedView, MemberView } from "../cluster/view.ts";
import { requireStatusRights } from "../coordination/hand-over.ts";
import { Operation } from "../coordination/operation.ts";
import type { Turn } from "../coordination/situation.ts";
import { type TakenOut, TakeOut } from "../coordination/take-out.ts";
import { messageOf, QuorateError } from "../core/errors.ts";
import { knownFaults } from "../core/etcd-version.ts";
import { type Member, memberLabel, removedMeanwhile } from "../core/member.ts";
import { formatDuration, formatSize } from "../core/units.ts";
import { outcomeUnknown } from "../etcd/errors.ts";
import { defragment } from "../etcd/maintenance.ts";
import { getStatus } from "../etcd/status.ts";
import { Deadline } from "../sys/deadline.ts";
import { defragOrder, type Thresholds } from "./defrag-plan.ts";
import { awaitCaughtUp } from "./end.ts";

export interface DefragOptions {
  thresholds: Thresholds;
  /** Go on although the cluster serves nobody meanwhile, because other voters are down. */
  allowPause?: boolean;
  allowFailingClients?: boolean;
  /** Nobody has asked for it. `check` sees each view before a step is taken for that member, and may throw. */
  unattended?: { check?(view: ListedView, member: Member): void };
  /** Go on as with `allowPause`, and do not wait for a member that seems to be defragmenting. */
  force: boolean;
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
  operation: Operation,
  members: Member[],
  options: DefragOptions,
): Promise<DefragOutcome[]> {
  const outcomes: DefragOutcome[] = [];
  for (;;) {
    const pending = members.map(({ id }) => id).filter((id) => !outcomes.some((outcome) => outcome.id === id));
    if (pending.length === 0) return outcomes;
    const view = await operation.refresh();
    requireStatusRights(view);
    const [next] = defragOrder(view, pending, options.thresholds);
    if (!next) return [...outcomes, ...view.members.filter(({ id }) => pending.includes(id)).map(notNeeded)];
    operation.progress.show(`${memberLabel(next)}: waiting for its turn`, outcomes.length / members.length);
    const done = outcomes.filter(({ result }) => result === "defragmented").map(({ id }) => id);
    const outcome = await takeTurn(operation, { member: next, pending, done }, options);
    if (outcome) outcomes.push(outcome);
  }
}

function notNeeded({ id, name, status }: MemberView): DefragOutcome {
  return { id, name, result: "not-needed", sizeBefore: status?.dbSizeBytes, sizeAfter: status?.dbSizeBytes };
}

/** Gives no outcome if the member has left, or has become the leader while others still wait. */
async function takeTurn(
  operation: Operation,
  { member, pending, done }: { member: Member; pending: string[]; done: string[] },
  options: DefragOptions,
): Promise<DefragOutcome | undefined> {
  const { log, dryRun } = operation;
  const { id, name } = member;
  const { force, allowPause = false, allowFailingClients, unattended } = options;
  const overrides = { force, allowPause, allowFailingClients, noForceFlag: !!unattended };
  const intent = { act: "defrag", id, unattended: !!unattended, ...overrides } as const;
  const check = (view: ListedView): void => unattended?.check?.(view, member);
  // A leased reservation ends with its command, so it is never given up on, and a dry run looks past it.
  const onTurn = (turn: Turn): Turn => {
    if (turn.state !== "taken" || !turn.leased) return turn;
    patience.restart();
    return dryRun ? { state: "free" } : turn;
  };
  await using takeOut = new TakeOut(operation, { member, operation: "defrag" }, intent, {
    prefer: done,
    onTurn,
    check,
  });
  using patience = new Deadline(takeOut.claimant.signal, options.patienceMs, true);
  const turn = await operation.repeat<TakenOut | undefined>((view) => {
    const order = defragOrder(view, pending, options.thresholds);
    const wanted = order.some((other) => other.id === id) && (id !== view.leaderId || order.length === 1);
    return wanted ? takeOut.advance(view, patience.signal) : Promise.resolve(undefined);
  }, { signal: patience.signal });
  if (!turn || turn.state === "gone") return undefined;
  if (turn.state === "skipped") {
    log.warn(`skipping ${memberLabel(member)}: ${turn.why}`);
    return { id, name, result: "skipped", problem: turn.why };
  }
  const { version, dbSizeBytes: sizeBefore, dbSizeInUseBytes } = turn.member.status!;
  const faults = knownFaults(version, "defrag");
  if (faults) {
    log.warn(`on ${memberLabel(member)}, ${faults.message}; keep a snapshot, and upgrade to ${faults.fixedIn}`);
  }
  if (dryRun) return { id, name, result: "defragmented", sizeBefore, sizeAfter: dbSizeInUseBytes };

  patience.signal.throwIfAborted();
  const startedAt = performance.now();
  const sizeAfter = await defragmentAndWait(operation, turn.member, options.patienceMs);
  const took = formatDuration(performance.now() - startedAt);
  log.info(`defragmented ${memberLabel(member)} in ${took}: ${formatSize(sizeBefore)} to ${formatSize(sizeAfter)}`);
  return { id, name, result: "defragmented", sizeBefore, sizeAfter };
}

/**
 * Gives the new size. It does not stop when the lease is lost: etcd would go on anyway, and a sole voter renews no lease
 * meanwhile.
 */
async function defragmentAndWait(operation: Operation, member: MemberView, patienceMs: number): Promise<number> {
  const { cluster, signal, log, progress } = operation;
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

  using waiting = new Deadline(signal, patienceMs, true);
  const back = await awaitCaughtUp(cluster, member, { log, progress, signal: waiting.signal });
  if (!back) throw removedMeanwhile(member);
  const { dbSizeBytes } = back.status ?? await getStatus(member.client!, { signal });
  if (failure === undefined || dbSizeBytes < member.status!.dbSizeBytes) return dbSizeBytes;
  const why = `the answer to the defragmentation of ${label} was lost (${messageOf(failure)})`;
  throw new QuorateError("unknown", `${why}; it serves again but is no smaller, so run the command again`);
}
