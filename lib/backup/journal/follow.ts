// Journals every change, and starts again from what the location holds after anything has gone wrong.
import { type Cluster, NotYet } from "../../cluster/cluster.ts";
import { messageOf } from "../../core/errors.ts";
import { authStatusAsker } from "../../etcd/auth.ts";
import { EtcdError } from "../../etcd/errors.ts";
import { currentRevision } from "../../etcd/status.ts";
import { WatchOvertaken } from "../../etcd/watch.ts";
import { sayingOnce } from "../../sys/log.ts";
import { backoffMs } from "../../sys/retry.ts";
import { after, onAbort, scope, sleepUnlessAborted } from "../../sys/time.ts";
import type { BackupOptions } from "../save/backup.ts";
import { findDonor } from "../save/download.ts";
import { giveWay } from "../save/give-way.ts";
import type { BackupStatus } from "../status.ts";
import { sweepScratch } from "../store/scratch.ts";
import type { Store } from "../store/store.ts";
import { NoRoom, requireReserve } from "../store/writable.ts";
import { keepBases } from "./bases.ts";
import { JOURNAL_FOLDER } from "./chain.ts";
import { ChainBroken } from "./feed.ts";
import { LeaseTtls } from "./leases.ts";
import { Recording, TICK_MS } from "./recording.ts";
import { resumeOrBegin } from "./resume.ts";
import { awaitWritersTurn } from "./turn.ts";
import { WriterClock } from "./writer-clock.ts";

const STEADY_MS = 30_000;
const MAX_BACKOFF_MS = 10_000;
const CATCH_UP_MS = 6000;
/** From the order to stop, until the last write is given up. */
export const JOURNAL_STOP_MS = 12_000;
/** A writer that is interrupted goes on trying for this long after that order. */
const LAST_TRIES_MS = 3000;
const LAST_TRIES_PAUSE_MS = 200;
/** A journal that has paused goes on once there is this much room. */
const RESUME_BYTES = 1e6;

export interface FollowOptions extends BackupOptions {
  flushEvery?: number;
  /** When the chain is due a new snapshot, after one from that time. */
  schedule(afterMs: number): number;
  status: BackupStatus;
}

/** Runs work on a connection and a store that are opened for it, and that end with the signal. */
export type Afresh = <T>(work: (cluster: Cluster, store: Store) => Promise<T>, signal: AbortSignal) => Promise<T>;

/** What outlasts one stretch of writing. */
export interface WriterMemory {
  token: string;
  leases: LeaseTtls;
  clock: WriterClock;
  /** The chain that cannot go on. */
  brokenId?: string;
  /** The chain and the revision up to which all that this process had learned is stored. */
  storedWholly?: string;
  recording?: Recording;
  /** This process is the location's writer, and has not stored all that the cluster had at the order to stop. */
  owesChanges?: boolean;
}

/** Runs until the signal aborts, stores what the cluster has by then, and throws the signal's reason. */
export async function followJournal(afresh: Afresh, options: FollowOptions): Promise<never> {
  const { signal: stop, status } = options;
  const memory: WriterMemory = { token: crypto.randomUUID(), leases: new LeaseTtls(), clock: new WriterClock() };
  using last = scope(undefined);
  let triesOn = true;
  const stopTrying = (): void => {
    triesOn = false;
    if (!memory.recording) last.abort(stop.reason);
  };
  const endSoon = (): void => {
    onAbort(last.signal, after(memory.owesChanges ? LAST_TRIES_MS : 0, stopTrying));
    onAbort(last.signal, after(JOURNAL_STOP_MS, () => last.abort(stop.reason)));
  };
  onAbort(last.signal, onAbort(stop, endSoon));
  const once = (cluster: Cluster, store: Store): Promise<never> =>
    followOnce(cluster, store, memory, { ...options, signal: last.signal }, stop);
  status.expectJournal();
  for (let failures = 0;; await sleepUnlessAborted(backoffMs(failures++, Math.random(), MAX_BACKOFF_MS), stop)) {
    const startedAt = performance.now();
    const error = await afresh(once, last.signal).catch((error) => error);
    if (stop.aborted) {
      if (memory.owesChanges && await sleepUnlessAborted(LAST_TRIES_PAUSE_MS, last.signal) && triesOn) continue;
      break;
    }
    const why = messageOf(error);
    const state = error instanceof NoRoom ? "paused" : "interrupted";
    if (breaksChain(error)) options.log.warn(`the journal has a gap, since ${why}; a new chain begins`);
    else status.setProblem("journal", `the journal is ${state}, and will resume: ${why}`, error);
    if (performance.now() - startedAt > STEADY_MS) failures = 0;
  }
  if (memory.owesChanges) options.log.warn("the journal stops, and may lack the cluster's last changes, TTLs or users");
  throw stop.reason;
}

function breaksChain(error: unknown): boolean {
  return error instanceof ChainBroken || error instanceof WatchOvertaken;
}

async function followOnce(
  cluster: Cluster,
  store: Store,
  memory: WriterMemory,
  outer: FollowOptions,
  stop: AbortSignal,
): Promise<never> {
  using life = scope(outer.signal);
  const { signal } = life;
  const options = { ...outer, signal };
  const choice = await findDonor(cluster, { ...options, allowStale: false });
  const { view: { clusterId, members }, donor: { client } } = choice;
  using journal = await store.within(JOURNAL_FOLDER, true);
  const makeRoom = async (wanted: number | "snapshot"): Promise<void> => {
    if (await giveWay(cluster, store, wanted, { ...outer, journal: "all" }) === "newest" && memory.recording) {
      throw new ChainBroken("its segments gave way to etcd");
    }
  };
  const lease = await awaitWritersTurn(client, journal, { node: options.node, token: memory.token }, {
    ...options,
    log: sayingOnce(options.log),
    onStandBy() {
      memory.owesChanges = false;
      options.status.standBy();
    },
  });
  memory.owesChanges = true;
  options.status.expectJournal();
  const tasks: Promise<unknown>[] = [];
  const run = (task: Promise<unknown>): void => void tasks.push(task.catch(life.abort));
  if (lease) {
    run(
      lease.keep(TICK_MS, signal).then(() =>
        life.abort(new NotYet("unavailable", "its lease as the writer has expired"))
      ),
    );
  }
  try {
    if (!journal.s3) {
      await sweepScratch(journal.location, options.node);
      await makeRoom(RESUME_BYTES);
      await requireReserve(journal.location, RESUME_BYTES);
    }
    const askAuthStatus = await authStatusAsker(client, members.map(({ status }) => status?.version), signal);
    const from = { clusterId, brokenId: memory.brokenId, currentRevision: () => currentRevision(client, signal) };
    const resumed = await resumeOrBegin(journal, { ...options, ...from });
    const parts = { ...choice, ...resumed, cluster, journal, memory, askAuthStatus, makeRoom };
    const recording = new Recording(parts, options);
    (await recording.start()).forEach(run);
    run(keepBases(memory.recording = recording));
    const stopInGoodOrder = async (): Promise<void> => {
      using limit = scope(signal, CATCH_UP_MS);
      await recording.catchUp(limit.signal);
      life.abort(stop.reason);
    };
    onAbort(signal, onAbort(stop, stopInGoodOrder));
  } catch (error) {
    life.abort(error);
  }
  await Promise.all(tasks);
  // What has come is worth most just when the cluster has gone.
  await memory.recording?.finish();
  if (breaksChain(signal.reason)) memory.brokenId = memory.recording?.writer.chain ?? memory.brokenId;
  memory.recording = undefined;
  // A member's failure is no reason to let go, but the location's may be this node's own.
  if (!(signal.reason instanceof EtcdError)) await lease?.revoke(TICK_MS);
  throw signal.reason;
}
