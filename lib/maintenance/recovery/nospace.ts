import { type Cluster, NotYet } from "../../cluster/cluster.ts";
import { type ClusterView, membersUp } from "../../cluster/view.ts";
import { Operation } from "../../coordination/operation.ts";
import { readReservation, Reserved } from "../../coordination/reservation.ts";
import { awaitDefragmentation } from "../../coordination/take-out-plan.ts";
import { QuorateError } from "../../core/errors.ts";
import { memberLabel } from "../../core/member.ts";
import { plural, quote } from "../../core/text.ts";
import { formatSize } from "../../core/units.ts";
import { compact, txn } from "../../etcd/kv.ts";
import { disarmNospace, hasRoomFor, isNospace, listAlarms } from "../../etcd/maintenance.ts";
import { readQuotaMetric } from "../../etcd/http.ts";
import { alarmedIds } from "../../etcd/status.ts";
import { announceCompaction, type Compaction, compactionTarget, readHistory } from "../compaction.ts";
import { defragMembers, type DefragOptions, type DefragOutcome } from "../defrag.ts";
import { type LiveData, measureLiveData } from "./usage.ts";

/** Written and deleted at once. */
const PROOF_KEY = "/quorate/v1/write-check";
const PATIENCE_MS = 300_000;
// With less room than this, the alarm would be back within moments.
const FULL_SHARE = 0.95;
const CROWDED_SHARE = 0.7;
const MAX_PROBE_BYTES = 1_000_000;

export interface NospaceOptions {
  /** Revisions to keep behind the current one. */
  keep: number;
  unattended?: DefragOptions["unattended"];
  /** Disarm however little room there is, and do not wait for a member that seems to be defragmenting. */
  force: boolean;
  /** Wait for a reservation that does not end by itself, too. */
  patient: boolean;
}

/** The live data is measured only when it leaves little room. */
export interface NospaceCure extends Partial<LiveData> {
  changed: boolean;
  compactedRevision?: number;
  compactKey?: Compaction["compactKey"];
  members: DefragOutcome[];
  /** The IDs of the members whose alarms were disarmed. */
  disarmed: string[];
}

/** Compacts, defragments, disarms and proves a write. Until it disarms, it needs no write itself. */
export async function recoverNospace(operation: Operation, options: NospaceOptions): Promise<NospaceCure> {
  const { cluster, signal, log, dryRun } = operation;
  if (!dryRun) await raiseOverdueAlarms(cluster);
  const alarmed = await nospaceAlarms(cluster);
  if (alarmed.length === 0) {
    // A run that was stopped just after disarming has left this undone.
    const compactKey = dryRun ? undefined : await announceCompaction(cluster, (await readHistory(cluster)).oldest);
    return { changed: compactKey === "updated", compactKey, members: [], disarmed: [] };
  }
  const view = await awaitTurn(operation, options);
  const compactedRevision = compactionTarget(await readHistory(cluster), options.keep);
  if (!dryRun) {
    log.info(`compacting to revision ${compactedRevision}`);
    await compactEverywhere(view, compactedRevision, signal);
  }
  const members = await defragMembers(operation, view.members.filter(({ learner }) => !learner), {
    ...options,
    thresholds: { percent: 0, bytes: 0 },
    // With a minority down, each turn pauses a cluster that takes no writes anyway.
    allowPause: !options.unattended,
    allowFailingClients: true,
    patienceMs: PATIENCE_MS,
  });
  const crowded = await requireRoom(operation, members, options.force);
  if (dryRun) return { changed: true, compactedRevision, members, disarmed: alarmed };

  const disarmed = await nospaceAlarms(cluster);
  for (const id of disarmed) await cluster.call((client) => disarmNospace(client, id, cluster.longCall));
  await proveWrite(cluster);
  const compactKey = await announceCompaction(cluster, compactedRevision);
  for (const member of view.members) {
    if (members.some(({ id, result }) => id === member.id && result === "defragmented")) continue;
    const cure = member.learner ? "remove it and join it afresh" : "run this command again once it is up";
    log.warn(`${memberLabel(member)} was not defragmented, and may raise the alarm again; ${cure}`);
  }
  // Writes are back by now, so a failure of this long read must not look like a failed cure.
  const usage = crowded ? await measureLiveData(cluster, operation.progress).catch(() => undefined) : undefined;
  if (usage) log.warn(`most of the database is live data; the largest prefixes are ${describeUsage(usage)}`);
  return { changed: true, compactedRevision, compactKey, members, disarmed, ...usage };
}

/** Each member frees its pages in its own time, and answers when it has. */
export async function compactEverywhere(view: ClusterView, revision: number, signal: AbortSignal): Promise<void> {
  const request = { revision, physical: true };
  await Promise.all(membersUp(view).map(({ client }) => compact(client, request, { signal, timeoutMs: 0 })));
}

/** After an alarm is disarmed by hand, a member may be over its quota with none raised until the next write. */
async function raiseOverdueAlarms(cluster: Cluster): Promise<void> {
  if (cluster.view.alarms.length > 0) return;
  await Promise.all(membersUp(cluster.view).map(({ client }) => hasRoomFor(client, 0, cluster.longCall)));
}

/** The IDs of the members whose alarms are to be disarmed. */
async function nospaceAlarms(cluster: Cluster): Promise<string[]> {
  const alarms = await cluster.call((client) => listAlarms(client, cluster.longCall));
  const corrupt = alarmedIds(alarms, "CORRUPT");
  if (corrupt.length === 0) return alarmedIds(alarms, "NOSPACE");
  const message = `${corrupt.includes("0") ? "the cluster" : `member ${corrupt.join(", ")}`} has a CORRUPT alarm`;
  throw new QuorateError("read-only", `${message}, which this command never disarms; run "quorate doctor"`);
}

/** Waits until nobody holds the reservation and no member is being defragmented. */
function awaitTurn(operation: Operation, { force, patient }: NospaceOptions): Promise<ClusterView> {
  return operation.repeat(async (view) => {
    const busy = force ? undefined : awaitDefragmentation(view.members);
    if (busy) operation.stopAt(busy);
    const reservation = await readReservation(operation.cluster.anyClient(), view, { signal: operation.signal });
    if (!reservation) return view;
    const refusal = new Reserved(reservation);
    if (!patient && reservation.lease === undefined) throw refusal;
    operation.once.info(`waiting: ${refusal.message}`);
    throw new NotYet("refused", refusal.message);
  });
}

/** Says whether there is room, but not much. */
async function requireRoom(operation: Operation, outcomes: DefragOutcome[], force: boolean): Promise<boolean> {
  let crowded = false;
  const { cluster, signal, progress, dryRun } = operation;
  const estimate = dryRun ? await measureLiveData(cluster, progress) : undefined;
  for (const member of membersUp(await cluster.open())) {
    const { client, status } = member;
    const outcome = outcomes.find(({ id }) => id === member.id);
    if (!status || outcome?.result !== "defragmented") continue;
    const size = estimate?.liveSize ?? status.dbSizeBytes;
    const told = status.quotaBytes ?? await readQuotaMetric(client, signal);
    const quota = told !== undefined && told < 0 ? Infinity : told;
    const probeBytes = force || quota !== undefined ? 0 : Math.min(MAX_PROBE_BYTES, Math.floor(size / 10));
    const full = (quota !== undefined && size > quota * (force ? 1 : FULL_SHARE)) ||
      (!dryRun && !await hasRoomFor(client, probeBytes, cluster.longCall));
    crowded ||= size > CROWDED_SHARE * (quota ?? outcome.sizeBefore!);
    if (!full) continue;
    const usage = estimate ?? await measureLiveData(cluster, progress);
    const limit = quota ? `its quota of ${formatSize(quota)}` : "its quota";
    throw new QuorateError(
      "read-only",
      `live data fills the database (${memberLabel(member)} needs ${formatSize(size)} of ${limit}), so the alarm ` +
        `stays. The largest prefixes are ${describeUsage(usage)}. Delete some with "quorate kv delete", ` +
        "or raise etcd's --quota-backend-bytes, and run this again",
      { details: { ...usage, quota, members: outcomes } },
    );
  }
  return crowded;
}

function describeUsage({ largestPrefixes }: LiveData): string {
  return largestPrefixes.slice(0, 5).map(({ prefix, keys, size }) =>
    `${quote(prefix)} (${formatSize(size)} in ${plural(keys, "key")})`
  ).join(", ");
}

async function proveWrite(cluster: Cluster): Promise<void> {
  try {
    await cluster.call((client) => txn(client, { then: [{ put: { key: PROOF_KEY, value: "" } }] }, cluster.longCall));
    await cluster.call((client) => txn(client, { then: [{ delete: { key: PROOF_KEY } }] }, cluster.longCall));
  } catch (error) {
    if (!isNospace(error)) throw error;
  }
  const again = await nospaceAlarms(cluster);
  if (again.length === 0) return;
  throw new QuorateError(
    "read-only",
    `the first write raised NOSPACE again, on ${again.join(", ")}; run this again if that is a voter, and remove ` +
      "it if it is a learner, which cannot be defragmented",
  );
}
