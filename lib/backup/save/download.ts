import type { Cluster } from "../../cluster/cluster.ts";
import { type ClusterView, type ListedView, type MemberView, NoQuorum, refuseKine } from "../../cluster/view.ts";
import { messageOf, QuorateError } from "../../core/errors.ts";
import { memberLabel } from "../../core/member.ts";
import { formatDuration, formatSize } from "../../core/units.ts";
import type { AuthVersion } from "../../etcd/auth.ts";
import type { EtcdClient } from "../../etcd/client.ts";
import { EtcdError } from "../../etcd/errors.ts";
import { wasCompacted } from "../../etcd/kv.ts";
import { streamSnapshot } from "../../etcd/maintenance.ts";
import { alarmedIds, type Status } from "../../etcd/status.ts";
import type { Reporting } from "../../sys/log.ts";
import { scope } from "../../sys/time.ts";
import { BoltReader } from "../format/bolt.ts";
import { SnapshotCheck } from "../format/checksum.ts";
import { checkDatabase, readContents } from "../format/contents.ts";
import { Damage, pagedSource, type Source } from "../format/source.ts";
import type { Scratch } from "../store/scratch.ts";
import { Disowned, KeysDigest, requireWitness, Uncompared } from "./witness.ts";

// A busy cluster needs its backup most, and nobody waits for a save.
export const PATIENCE_MS = 5000;
const MAX_ATTEMPTS = 5;
const STALL_MS = 15_000;
const STALL_TICK_MS = 1000;

export type Donor = MemberView & { client: EtcdClient; status: Status };

export interface Choice {
  view: ListedView;
  donor: Donor;
}

export interface DownloadOptions extends Reporting {
  /** Without quorum, take what the most advanced member has. */
  allowStale: boolean;
  /** It is only looked into, and is no backup, so its pages are not checked. Default: false. */
  forLook?: boolean;
}

export interface Download extends Choice {
  /** The caller disposes of it. */
  scratch: Scratch;
  source: Source;
  startedMs: number;
  sha256: string;
  revision: number;
  authVersion: AuthVersion;
  /** Other voters were up, and none could be compared with it. */
  uncompared: boolean;
}

/**
 * A member that is up has applied every acknowledged write. A follower comes before the leader, whose disk and network
 * every write waits for, and a member that has failed us comes last.
 */
export function chooseDonor(view: ClusterView, failedIds: string[]): Donor | undefined {
  const corrupt = alarmedIds(view.alarms, "CORRUPT");
  const rank = (member: Donor): number[] => [
    failedIds.filter((id) => id === member.id).length,
    view.quorum ? 0 : -member.status.raftAppliedIndex,
    Number(!member.direct),
    Number(member.id === view.leaderId),
    member.readMs ?? 0,
  ];
  return view.members.filter((member): member is Donor =>
    member.client !== undefined && member.status !== undefined && !member.learner && (member.up || !view.quorum) &&
    !corrupt.includes(member.id)
  ).sort((a, b) => rank(a).map((value, index) => value - rank(b)[index]).find(Boolean) ?? 0)[0];
}

export async function findDonor(cluster: Cluster, options: DownloadOptions, failedIds: string[] = []): Promise<Choice> {
  const { signal } = options;
  const view = options.allowStale
    ? await cluster.openList({ signal, patienceMs: PATIENCE_MS })
    : await cluster.open({ signal, patienceMs: PATIENCE_MS }).catch((error) => {
      // At the deadline, the last obstacle is the cause.
      if (!(error instanceof NoQuorum || error?.cause instanceof NoQuorum)) throw error;
      throw new QuorateError("unavailable", `${messageOf(error)}, or give --allow-stale to save what a survivor has`);
    });
  refuseKine(view, "snapshots; back up its database");
  if (alarmedIds(view.alarms, "CORRUPT").includes("0")) {
    options.log.warn("the members' data differs, and etcd cannot tell whose is damaged; keep the older snapshots too");
  }
  const donor = chooseDonor(view, failedIds);
  if (donor) return { view, donor };
  throw view.members.find(({ error }) => error?.kind === "denied")?.error ??
    new QuorateError("unavailable", 'no member is fit to give a snapshot; see "quorate status"');
}

/** Streams a snapshot into a scratch file and checks it. If the member fails, it starts again on another. */
export async function download(
  cluster: Cluster,
  first: Choice,
  newScratch: () => Promise<Scratch>,
  options: DownloadOptions,
): Promise<Download> {
  const failedIds: string[] = [];
  let disputed = false;
  for (let choice = first;; choice = await findDonor(cluster, options, failedIds)) {
    const scratch = await newScratch();
    const startedMs = Date.now();
    try {
      const { source, sha256 } = await receive(choice.donor, scratch, options);
      const { revision, authVersion } = await readContents(source);
      const doubt = options.forLook ? undefined : await checkBackup({ ...choice, scratch, revision }, options);
      if (doubt && (disputed || !mayDoWithout(doubt, failedIds.length + 1))) throw doubt;
      if (doubt) options.log.warn(`the snapshot from ${memberLabel(choice.donor)} is kept, but ${doubt.message}`);
      return { ...choice, scratch, source, startedMs, sha256, revision, authVersion, uncompared: doubt !== undefined };
    } catch (error) {
      await scratch[Symbol.asyncDispose]();
      options.signal.throwIfAborted();
      disputed ||= error instanceof Disowned;
      const unfit = error instanceof Damage || error instanceof Disowned || error instanceof Uncompared;
      if (!(unfit || (error instanceof EtcdError && error.kind !== "denied"))) throw error;
      const failure = `the snapshot from ${memberLabel(choice.donor)} failed: ${error.message}`;
      if (failedIds.push(choice.donor.id) === MAX_ATTEMPTS) {
        const advice = disputed
          ? '; keep a copy of each member with "etcdctl snapshot save", and run "quorate doctor --hash"'
          : "";
        throw new QuorateError(error.kind === "unavailable" ? "unavailable" : "failed", failure + advice, {
          cause: error,
        });
      }
      options.log.warn(`${failure}; starting again`);
    }
  }
}

/** A cluster whose comparison never ends must still have backups. */
function mayDoWithout(comparison: Uncompared, tries: number): boolean {
  return tries >= (wasCompacted(comparison.cause) ? MAX_ATTEMPTS : 2);
}

/** Gives why it could not be compared, if so. */
async function checkBackup(
  { view, donor, scratch, revision }: Choice & { scratch: Scratch; revision: number },
  options: DownloadOptions,
): Promise<Uncompared | undefined> {
  const digest = new KeysDigest();
  const reader = await BoltReader.open(await pagedSource(scratch.file, options.signal));
  await checkDatabase(reader, (change) => digest.apply(change));
  return await requireWitness({ view, donorId: donor.id, revision, digest }, options)
    .then(() => undefined, (error) => error instanceof Uncompared ? error : Promise.reject(error));
}

async function receive(
  donor: Donor,
  scratch: Scratch,
  { signal, progress }: Reporting,
): Promise<{ source: Source; sha256: string }> {
  using stream = scope(signal);
  // Ticks are counted, not time, and only while we wait for the member: a slow disk or a pause of ours is not its fault.
  let silentMs: number | undefined = 0;
  const watchdog = setInterval(() => {
    if (silentMs === undefined || (silentMs += STALL_TICK_MS) < STALL_MS) return;
    const reason = `it sent nothing for ${formatDuration(STALL_MS)}`;
    stream.abort(new EtcdError("unavailable", donor.client.endpoint, "timeout", reason));
  }, STALL_TICK_MS);
  const check = new SnapshotCheck();
  let total = 0;
  scratch.onBatch = (batch) => {
    check.update(batch);
    progress.show(`saving ${formatSize(check.size)} of ${formatSize(total)} from ${donor.name}`, check.size / total);
  };
  try {
    for await (const { bytes, remainingBytes } of streamSnapshot(donor.client, { signal: stream.signal })) {
      silentMs = undefined;
      total = scratch.size + bytes.length + remainingBytes;
      await scratch.append(bytes);
      silentMs = 0;
    }
  } finally {
    clearInterval(watchdog);
  }
  const source = await scratch.finish();
  return { source, sha256: check.finish().sha256 };
}
