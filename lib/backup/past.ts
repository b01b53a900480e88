// The keys as they were at one moment, from a snapshot and the journal after it, with no etcd.
import { Buffer } from "node:buffer";
import { QuorateError } from "../core/errors.ts";
import type { KeyValue } from "../etcd/kv.ts";
import { decodeKeyValue } from "../etcd/paging/range-page.ts";
import { garbageCounter } from "../sys/garbage.ts";
import type { BoltReader } from "./format/bolt.ts";
import type { Pair } from "./format/bolt-writer.ts";
import { changedKey, changeIn, findInSnapshot, isDeletion, type KeyChange, storedChanges } from "./format/keys.ts";
import type { RecordedMember } from "./format/record.ts";
import { chunksOf, pagedSource, readRange, type Source } from "./format/source.ts";
import { wallTime } from "./journal/clock.ts";
import type { Wish } from "./journal/moment.ts";
import type { Replay } from "./journal/replay.ts";
import { FRAME_KIND, framesIn, isChange, pairIn, revisionIn, timeIn } from "./journal/segment.ts";
import type { MomentUsers } from "./restore/moment-users.ts";
import { Scratch } from "./store/scratch.ts";
import type { Store } from "./store/store.ts";
import { type OpenedSnapshot, openSnapshot, type VerifyOptions } from "./verify.ts";

const PAGE = { keys: 100, bytes: 2_000_000 };
// Small, so that a batch of frames dies young.
const SPOOL_CHUNK_BYTES = 128 * 1024;

export interface PastOptions extends VerifyOptions, Wish {
  tempDir: string;
  /** Start from the oldest snapshot that leads there, for all the history that there is. Default: false. */
  whole?: boolean;
  /** The whole cluster is to be restored, so the moment's users and roles must be known too. Default: false. */
  forRestore?: boolean;
  allowOldUsers?: boolean;
}

/** What the journal adds to a snapshot. */
export interface Journalled {
  replay: Replay;
  spool: Source;
  /** Only for a restore. */
  users?: MomentUsers;
}

export class Past implements AsyncDisposable {
  readonly revision: number;
  readonly timeMs: number;
  readonly reader: BoltReader;
  readonly replay?: Replay;
  readonly users?: MomentUsers;
  readonly #spool?: Source;

  /** `held` is disposed of with it. */
  constructor(
    readonly base: OpenedSnapshot,
    moment: { revision: number; timeMs: number },
    readonly options: PastOptions,
    readonly held: AsyncDisposableStack,
    journalled?: Journalled,
  ) {
    [this.revision, this.timeMs, this.reader] = [moment.revision, moment.timeMs, base.reader];
    [this.replay, this.users] = [journalled?.replay, journalled?.users];
    this.#spool = journalled && { ...journalled.spool, chunkBytes: SPOOL_CHUNK_BYTES };
  }

  /** With `revision`, as it was then, if the snapshot still has that history. */
  static async inSnapshot(store: Store, name: string, options: PastOptions): Promise<Past> {
    await using held = new AsyncDisposableStack();
    const base = held.use(await openSnapshot(store, name, options));
    const { place, createdMs, contents: { revision: last, compactedRevision } } = base.snapshot;
    const { revision = last } = options;
    if (revision > last || revision < compactedRevision) {
      const has = `${place} has the revisions ${Math.max(1, compactedRevision)} to ${last}`;
      throw new QuorateError("not-found", `${has}, and not ${revision}`);
    }
    return new Past(base, { revision, timeMs: createdMs }, options, held.move());
  }

  /** Absent where they are those of the snapshot. */
  get members(): RecordedMember[] | undefined {
    return this.replay?.facts.members;
  }

  /** Every change that is known, as etcd stores it, oldest first. */
  async *changes(): AsyncGenerator<Pair[]> {
    yield* storedChanges(this.reader, this.revision);
    for await (const frames of this.#journalled()) yield frames.filter(isChange).map(pairIn);
  }

  async *#journalled(): AsyncGenerator<Buffer[]> {
    const countGarbage = garbageCounter();
    const cutShort = this.revision < (this.replay?.reached.revision ?? 0);
    for await (const frames of this.#spool ? framesIn(chunksOf(this.#spool, this.options.signal)) : []) {
      countGarbage(SPOOL_CHUNK_BYTES);
      yield cutShort ? frames.filter((frame) => !isChange(frame) || revisionIn(frame) <= this.revision) : frames;
    }
  }

  /** The last change of each key that exists, oldest first. `keep` adds others. */
  async *current(prefix: Buffer, keep: (change: Pair) => boolean = () => false): AsyncGenerator<Pair[]> {
    const isCurrent = await this.#markCurrent(prefix.toString("latin1"));
    let index = 0;
    for await (const changes of this.changes()) yield changes.filter((change) => isCurrent[index++] || keep(change));
  }

  async #markCurrent(prefix: string): Promise<Uint8Array> {
    const lastChange = new Map<string, number>();
    let count = 0;
    for await (const changes of this.changes()) {
      for (const change of changes) {
        const [key, index] = [changedKey(change), count++];
        if (isDeletion(change)) lastChange.delete(key);
        else if (key.startsWith(prefix)) lastChange.set(key, index);
      }
    }
    const marks = new Uint8Array(count);
    for (const index of lastChange.values()) marks[index] = 1;
    return marks;
  }

  async get(key: Buffer): Promise<KeyValue | undefined> {
    let last: KeyChange | undefined;
    for await (const change of this.#journalledHistory(key)) last = change;
    return last?.deleted ? undefined : last ?? await findInSnapshot(this.reader, key, this.revision);
  }

  /** Oldest first. */
  async *history(key: Buffer): AsyncGenerator<KeyChange & { timeMs?: number }> {
    const wanted = key.toString("latin1");
    for await (const leaf of storedChanges(this.reader, this.revision)) {
      yield* leaf.filter((change) => changedKey(change) === wanted).map(changeIn);
    }
    yield* this.#journalledHistory(key);
  }

  async *#journalledHistory(key: Buffer): AsyncGenerator<KeyChange & { timeMs?: number }> {
    const wanted = key.toString("latin1");
    let timeMs: number | undefined;
    for await (const frames of this.#journalled()) {
      for (const frame of frames) {
        if (frame[0] === FRAME_KIND.time) timeMs = wallTime(this.replay!.chain.clock, timeIn(frame));
        else if (isChange(frame) && changedKey(pairIn(frame)) === wanted) yield { ...changeIn(pairIn(frame)), timeMs };
      }
    }
  }

  /**
   * In the order of the keys. Only they are sorted in memory, while the values wait in a file, which `anyOrder` spares.
   * It yields at least once.
   */
  async *scan(
    prefix: Buffer,
    { limit = Infinity, anyOrder = false }: { limit?: number; anyOrder?: boolean } = {},
  ): AsyncGenerator<{ revision: number; kvs: KeyValue[] }> {
    const { revision, options: { tempDir, signal } } = this;
    if (anyOrder && limit === Infinity) {
      for await (const changes of this.current(prefix)) yield { revision, kvs: changes.map(changeIn) };
      return yield { revision, kvs: [] };
    }
    await using values = await Scratch.create(tempDir, "read", false, this.options);
    const [keys, offsets]: [string[], number[]] = [[], [0]];
    for await (const changes of this.current(prefix)) {
      for (const change of changes) offsets.push(offsets[keys.push(changedKey(change)) - 1] + change.value.length);
      if (changes.length > 0) await values.append(Buffer.concat(changes.map(({ value }) => value)));
    }
    await values.finish();
    const source = await pagedSource(values.file, signal);
    const order = Array.from(keys, (_, index) => index).sort((a, b) => keys[a] < keys[b] ? -1 : 1).slice(0, limit);
    let [kvs, bytes]: [KeyValue[], number] = [[], 0];
    for (const index of order) {
      const message = await readRange(source, offsets[index], offsets[index + 1] - offsets[index]);
      if (kvs.push(decodeKeyValue(message)) < PAGE.keys && (bytes += message.length) < PAGE.bytes) continue;
      yield { revision, kvs };
      [kvs, bytes] = [[], 0];
    }
    yield { revision, kvs };
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.held.disposeAsync();
  }
}
