// One stretch of writing, from one member: the watch, and all that a watch does not show.
import { Buffer } from "node:buffer";
import type { Cluster } from "../../cluster/cluster.ts";
import { messageOf } from "../../core/errors.ts";
import { type AskAuthStatus, authVersionOf } from "../../etcd/auth.ts";
import { LONG_CALL_MS } from "../../etcd/client.ts";
import { EtcdError } from "../../etcd/errors.ts";
import { grantedTtl, listLeaseIds } from "../../etcd/lease.ts";
import { listMembers } from "../../etcd/membership.ts";
import { currentRevision } from "../../etcd/status.ts";
import { abortable, scope, sleep, sleepUnlessAborted, tidyUp } from "../../sys/time.ts";
import { BoltReader } from "../format/bolt.ts";
import { MEMBERS_FORMAT, recordedMember } from "../format/record.ts";
import { pagedSource } from "../format/source.ts";
import { readUsers, type Users } from "../format/users.ts";
import { type Choice, download, findDonor } from "../save/download.ts";
import { Scratch } from "../store/scratch.ts";
import type { Store } from "../store/store.ts";
import { requireRoom } from "../store/writable.ts";
import { chainTimesOf } from "./chain.ts";
import { ChainBroken, feedFrom } from "./feed.ts";
import type { FollowOptions, WriterMemory } from "./follow.ts";
import type { Resumption } from "./resume.ts";
import { FRAME_KIND, frameAround } from "./segment.ts";
import { UserRecorder } from "./users.ts";
import { ChainWriter } from "./writer.ts";

export const TICK_MS = 1000;
const FLUSH_MS = { folder: 1000, s3: 10_000 };
// Ticks in which the watch is behind and sends nothing. A slow location holds it up too, so this is long.
const STALL_TICKS = 60;
const UNCOMPARED_TICKS = 10;
const MEMBERS_EVERY_MS = 2000;
/** A change waits no longer than this for the look that goes with it. */
const LOOK_WAIT_MS = 250;
const POLL_MS = 20;
const BLIND_MS = 60_000;
// Each save of the users reads a whole snapshot, so a cluster whose users keep changing spends a fifth of its time on that.
const USERS_PAUSE = { factor: 4, afterFailureMs: 10_000 };

export interface RecordingParts extends Resumption, Choice {
  cluster: Cluster;
  journal: Store;
  memory: WriterMemory;
  askAuthStatus: AskAuthStatus;
  /** Lets older backups give way to so many bytes, or to a snapshot. */
  makeRoom(wanted: number | "snapshot"): Promise<void>;
}

export class Recording {
  readonly writer: ChainWriter;
  readonly users: UserRecorder;
  #batches = 0;
  #caughtUpToStop = false;
  #stopping = false;

  constructor(readonly parts: RecordingParts, readonly options: FollowOptions) {
    const { journal, chain, end, memory: { clock, leases }, makeRoom } = parts;
    clock.begin(chain.id, chainTimesOf(chain).reduce((last, ms) => Math.max(last, ms), 0));
    this.writer = new ChainWriter(journal, chain.id, end, {
      ...options,
      clock,
      makeRoom,
      onBatch: (batch) => {
        this.#batches++;
        leases.note(batch.leases);
      },
    });
    this.users = new UserRecorder({
      askStatus: parts.askAuthStatus,
      readUsers: () => this.#readUsers(),
      now: () => clock.now(),
      reached: () => this.writer.reach.last,
      record: (frame) => this.writer.record(frame),
    });
    const base = chain.bases.at(-1);
    this.users.saved = base && (base.record.authVersion ?? authVersionOf(1, false));
  }

  /** Each of these runs until it fails, or the signal aborts. */
  async start(): Promise<Promise<unknown>[]> {
    const { writer, options: { signal }, parts: { donor: { client }, end, memory, chain } } = this;
    await this.#askRevision(signal);
    const inherits = chain.segments.length > 0 && memory.storedWholly !== `${chain.id} ${end.last}`;
    memory.storedWholly = undefined;
    if (inherits) memory.leases.inherit(await listLeaseIds(client, { signal, timeoutMs: LONG_CALL_MS }));
    return [
      writer.consume(feedFrom(client, end, signal)),
      memory.leases.keepAsking((id) => grantedTtl(client, id, signal), (frame) => writer.record(frame), signal),
      this.#keepFlushing(),
      this.#keepPace(),
      this.#keepLooking(),
      this.#keepUsers(),
      this.#keepMembers(),
    ];
  }

  /** Before a stop: waits for all that the cluster has now. It never rejects. */
  async catchUp(signal: AbortSignal): Promise<void> {
    const { writer, users, parts: { memory: { leases } } } = this;
    this.#stopping = true;
    try {
      const revision = await this.#askRevision(signal);
      while (writer.reach.last < revision || leases.unanswered > 0) await sleep(POLL_MS, signal);
      await abortable(users.lookAfresh(this.options.signal), signal);
      // A chain with no snapshot yet restores nothing.
      while (users.unsaved || users.saved === undefined) await sleep(POLL_MS, signal);
      this.#caughtUpToStop = true;
    } catch { /* what has come is stored all the same */ }
  }

  /** Once the tasks have ended. It never rejects. */
  async finish(): Promise<void> {
    const { writer, users, parts: { memory } } = this;
    // Turning authentication on ends a stretch that has no login, after its watch has brought guarded keys.
    if (users.sawAuthOff) await tidyUp((signal) => users.lookAfresh(signal), LOOK_WAIT_MS);
    try {
      users.recordLook();
      await writer.flush();
      memory.storedWholly = `${writer.chain} ${writer.reach.last}`;
      if (this.#caughtUpToStop) memory.owesChanges = false;
    } catch { /* the next stretch starts from what the location has */ }
  }

  async #askRevision(signal: AbortSignal): Promise<number> {
    const askedMs = this.parts.memory.clock.now();
    const revision = await currentRevision(this.parts.donor.client, signal);
    this.writer.expect(revision, askedMs);
    return revision;
  }

  async #keepFlushing(): Promise<never> {
    const { writer, users, options: { flushEvery, signal, status }, parts: { memory: { clock } } } = this;
    const everyMs = flushEvery ?? FLUSH_MS[writer.journal.s3 ? "s3" : "folder"];
    for (let dueAt = performance.now();;) {
      dueAt = Math.max(dueAt + everyMs, performance.now());
      await sleep(dueAt - performance.now(), signal);
      if (writer.hasChanges) {
        using wait = scope(signal, LOOK_WAIT_MS);
        // The task that keeps looking meets the same failure.
        await abortable(users.look(signal), wait.signal).catch(() => {});
      }
      const { currentMs } = writer;
      if (writer.isDue || users.hasNews) {
        users.recordLook();
        await writer.flush();
      }
      if (users.saved !== undefined) status.storedAllUntil(clock.now() - currentMs);
    }
  }

  /** A watch is silent on an idle cluster and on a frozen member alike, so this asks. */
  async #keepPace(): Promise<never> {
    const { writer, options: { signal }, parts: { donor: { client } } } = this;
    for (let [batches, quietTicks] = [0, 0];; batches = this.#batches) {
      await sleep(TICK_MS, signal);
      const revision = await this.#askRevision(signal);
      const caughtUp = revision <= writer.reach.last;
      quietTicks = this.#batches === batches && !(writer.compared && caughtUp) ? quietTicks + 1 : 0;
      if (caughtUp && quietTicks > UNCOMPARED_TICKS) {
        throw new ChainBroken(`revision ${revision} can no longer be compared`);
      }
      if (quietTicks > STALL_TICKS) {
        throw new EtcdError("unavailable", client.endpoint, "timeout", "its watch sends nothing");
      }
    }
  }

  async #keepLooking(): Promise<never> {
    const { users, options: { signal, status }, parts: { memory: { clock } } } = this;
    for (const startedMs = clock.now();; await sleep(TICK_MS, signal)) {
      // Under load, each flush has just looked.
      if (!users.last || clock.now() - users.last.timeMs > TICK_MS / 2) await users.look(signal);
      const blind = clock.now() - (users.last?.timeMs ?? startedMs) > BLIND_MS;
      const why = "etcd does not tell whether its users and roles have changed; etcd 3.4 tells it only in /metrics";
      status.setProblem("looks", blind ? why : undefined);
    }
  }

  async #keepUsers(): Promise<void> {
    const { users, options: { signal, status } } = this;
    for (let pauseMs = 0; !signal.aborted;) {
      // A stop cannot wait for the end of the pause.
      for (const until = performance.now() + pauseMs; performance.now() < until;) {
        await sleep(Math.min(LOOK_WAIT_MS, pauseMs), signal);
        if (this.#stopping) break;
      }
      if (!users.unsaved) await abortable(users.nextLook(), signal);
      const startedAt = performance.now();
      try {
        if (users.unsaved) await users.save();
        status.setProblem("users", undefined);
        pauseMs = USERS_PAUSE.factor * (performance.now() - startedAt);
      } catch (error) {
        if (!signal.aborted) {
          status.setProblem("users", `the changed users and roles are not saved: ${messageOf(error)}`);
        }
        pauseMs = USERS_PAUSE.afterFailureMs;
      }
    }
  }

  async #readUsers(): Promise<Users> {
    const { parts: { cluster, journal }, options: { node, tempDir, signal } } = this;
    const options = { ...this.options, allowStale: false, forLook: true };
    const folder = journal.s3 ? tempDir : journal.location;
    const choice = await findDonor(cluster, options);
    // No backup gives way to a file that is gone in a moment.
    const room = { inTransit: true };
    await requireRoom(folder, choice.donor.status.dbSizeBytes, room);
    const newScratch = (): Promise<Scratch> => Scratch.create(folder, node, false, room);
    await using copy = (await download(cluster, choice, newScratch, options)).scratch;
    return await readUsers(await BoltReader.open(await pagedSource(copy.file, signal)));
  }

  async #keepMembers(): Promise<void> {
    const { writer, options: { signal }, parts: { donor: { client } } } = this;
    let recorded: string | undefined;
    do {
      const list = await listMembers(client, { signal }).catch(() => undefined);
      const members = list?.members.map(recordedMember).sort((a, b) => a.id < b.id ? -1 : 1);
      const text = members && MEMBERS_FORMAT.encode({ members });
      if (text && text !== recorded) writer.record(frameAround(FRAME_KIND.members, Buffer.from(recorded = text)));
    } while (await sleepUnlessAborted(MEMBERS_EVERY_MS, signal));
  }
}
