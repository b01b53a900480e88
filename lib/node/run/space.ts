// Keeps the database under its quota: defragments this member, and cures NOSPACE where this member leads.
import type { Cluster } from "../../cluster/cluster.ts";
import { type ListedView, membersUp, type MemberView } from "../../cluster/view.ts";
import { messageOf } from "../../core/errors.ts";
import type { Member } from "../../core/member.ts";
import { voterCount } from "../../core/quorum.ts";
import { formatSize } from "../../core/units.ts";
import { alarmedIds, DEFAULT_QUOTA_BYTES } from "../../etcd/status.ts";
import { readHistory } from "../../maintenance/compaction.ts";
import { defragOrder } from "../../maintenance/defrag-plan.ts";
import { defragMembers } from "../../maintenance/defrag.ts";
import { compactEverywhere, recoverNospace } from "../../maintenance/recovery/nospace.ts";
import { measureLiveData } from "../../maintenance/recovery/usage.ts";
import { type Logger, noProgress, rateLimited } from "../../sys/log.ts";
import { sleep, sleepUnlessAborted } from "../../sys/time.ts";
import type { LocalNode } from "../local/local-node.ts";
import { greetNode } from "../peers/supervisor.ts";
import { nodeOperation } from "../roles/session.ts";
import { valuesOfFlag } from "../rules/flags.ts";
import { defragThresholds, isCrowded, nextCompaction, whyNotCompact, whyNotDefragment } from "../rules/space.ts";
import { lastRepairMs } from "../rules/state.ts";

const LOOK_EVERY_MS = 10_000;
const RETRY_MS = 60_000;
const WARN_EVERY_MS = 3600_000;
const PATIENCE_MS = 300_000;
const JOURNAL_MS = 60_000;
const POLL_MS = 500;

/** It never rejects. */
export async function keepRoom(node: LocalNode, signal: AbortSignal): Promise<void> {
  const { everyMs } = node.settings.defrag;
  const sparingly = rateLimited(node.log, 1, WARN_EVERY_MS);
  let [roundAt, leadsAlarmedSince] = [performance.now(), undefined as number | undefined];
  for (let pauseMs = LOOK_EVERY_MS; everyMs > 0 && await sleepUnlessAborted(Math.min(pauseMs, everyMs), signal);) {
    pauseMs = LOOK_EVERY_MS;
    const { view } = node;
    const own = view?.members.find(({ name, status }) => name === node.settings.name && status);
    const alarmed = alarmedIds(view?.alarms ?? [], "NOSPACE").length > 0;
    const since = leadsAlarmedSince;
    leadsAlarmedSince = own && alarmed && view!.leaderId === own.id ? since ?? performance.now() : undefined;
    if (!node.available || !own) continue;
    const due = performance.now() - roundAt >= everyMs;
    if (due) roundAt = performance.now();
    try {
      // A leader that has just taken over may do so for the last step of the old one's cure, so it waits one look.
      if (since !== undefined && leadsAlarmedSince !== undefined) await cureNospace(node, own, since, signal);
      if (!alarmed) await defragmentOwn(node, own, { view: view!, due, sparingly }, signal);
    } catch (error) {
      pauseMs = RETRY_MS;
      if (signal.aborted) return;
      if (alarmed) sparingly.error(`NOSPACE is not cured: ${messageOf(error)}; see "quorate recover nospace"`);
      else node.log.warn(`this round of defragmentation failed: ${messageOf(error)}`);
    }
  }
}

function quotaOf({ settings }: LocalNode): number {
  const given = Number(valuesOfFlag(settings.etcdArgs, "--quota-backend-bytes").at(-1));
  return given < 0 ? Infinity : given || DEFAULT_QUOTA_BYTES;
}

/** The reservation makes the nodes take turns. */
async function defragmentOwn(
  node: LocalNode,
  own: MemberView,
  { view, due, sparingly }: { view: ListedView; due: boolean; sparingly: Logger },
  signal: AbortSignal,
): Promise<void> {
  const { version, dbSizeBytes: sizeBytes } = own.status!;
  const lastAgoMs = Date.now() - lastRepairMs(node.state, "defrag");
  const thresholds = defragThresholds({
    ...node.settings.defrag,
    due,
    lastAgoMs,
    sizeBytes,
    quotaBytes: quotaOf(node),
  });
  if (!thresholds || defragOrder(view, [own.id], thresholds).length === 0) return;
  const obstacle = whyNotDefragment(voterCount(view.members), [version]);
  if (obstacle) return sparingly.warn(`this member is not defragmented unattended, since ${obstacle}`);
  using cluster = node.connect(signal);
  const operation = await nodeOperation(node, cluster, undefined, signal);
  const [done] = await defragMembers(operation, [own], {
    thresholds,
    force: false,
    patienceMs: PATIENCE_MS,
    unattended: {},
  });
  if (done?.result !== "defragmented") return;
  const sizes = `${formatSize(done.sizeBefore!)} to ${formatSize(done.sizeAfter!)}`;
  await node.writer.noteRepair("defrag", `the node has defragmented its member, from ${sizes}`);
}

/** It never deletes a key, nor raises the quota. No write has been taken since `alarmedAt`. */
async function cureNospace(node: LocalNode, own: Member, alarmedAt: number, signal: AbortSignal): Promise<void> {
  using cluster = node.connect(signal);
  const operation = await nodeOperation(node, cluster, undefined, signal);
  const { members, leaderId } = cluster.view;
  if (leaderId !== own.id) return;
  const obstacle = whyNotDefragment(voterCount(members), members.flatMap(({ status }) => status?.version ?? []));
  if (obstacle) throw new Error(obstacle);
  const compactedTo = await compactWhileCrowded(node, cluster, alarmedAt);
  const check = (view: ListedView, member: Member): void => {
    if (view.leaderId !== own.id && member.id !== own.id) {
      throw new Error("another member leads now, whose node goes on");
    }
  };
  const { disarmed } = await recoverNospace(operation, {
    keep: Infinity,
    force: false,
    patient: false,
    unattended: { check },
  });
  if (disarmed.length === 0) return;
  const history = compactedTo === undefined ? "with no loss of history" : `after compacting to revision ${compactedTo}`;
  await node.writer.noteRepair("nospace", `the node has cured NOSPACE by defragmenting the members, ${history}`);
}

/** Gives the revision, if it had to compact. */
async function compactWhileCrowded(node: LocalNode, cluster: Cluster, alarmedAt: number): Promise<number | undefined> {
  const quotaBytes = quotaOf(node);
  const crowded = async (): Promise<boolean> =>
    membersUp(await cluster.open()).some(({ status }) => isCrowded(status?.dbSizeInUseBytes ?? 0, quotaBytes));
  if (!await crowded()) return undefined;
  const { liveSize: liveBytes } = await measureLiveData(cluster, noProgress);
  const obstacle = whyNotCompact({ compacts: node.settings.compactEveryMs > 0, liveBytes, quotaBytes });
  if (obstacle) throw new Error(obstacle);
  await awaitJournal(node, alarmedAt, cluster.signal);
  let reached: number | undefined;
  do {
    const revision = nextCompaction(await readHistory(cluster));
    if (revision === undefined) break;
    // etcd counts freed pages only at its next commits, and under NOSPACE only another compaction makes those.
    for (const step of [revision - 1, revision]) await compactEverywhere(cluster.view, reached = step, cluster.signal);
    await sleep(POLL_MS, cluster.signal);
  } while (await crowded());
  return reached;
}

/** History that the journal has not stored yet would be a gap in it. Any node may be the one that writes it. */
async function awaitJournal(node: LocalNode, alarmedAt: number, signal: AbortSignal): Promise<void> {
  const { peers, snapshots } = node.settings;
  while (performance.now() - alarmedAt < JOURNAL_MS) {
    const hellos = await Promise.all(peers.map((peer) => greetNode(node, peer, signal).catch(() => undefined)));
    const lags = hellos.flatMap((hello) => hello?.journalLagMs ?? []);
    if (lags.length === 0 ? !snapshots.follow : lags.every((lagMs) => lagMs < performance.now() - alarmedAt)) return;
    await sleep(POLL_MS, signal);
  }
}
