// The keys as they were at one moment, from a snapshot and the journal after it, with no etcd.
import { Buffer } from "node:buffer";
import { isKind, messageOf, QuorateError } from "../core/errors.ts";
import { formatDuration, formatTime } from "../core/units.ts";
import type { KeyValue } from "../etcd/kv.ts";
import { decodeKeyValue } from "../etcd/paging/range-page.ts";
import { garbageCounter } from "../sys/garbage.ts";
import type { BoltReader } from "./format/bolt.ts";
import type { Pair } from "./format/bolt-writer.ts";
import { changedKey, changeIn, findInSnapshot, isDeletion, type KeyChange, mainRevision } from "./format/keys.ts";
import { chunksOf, pagedSource, readRange, type Source } from "./format/source.ts";
import { findSnapshots, type Found } from "./inventory.ts";
import { JOURNAL_FOLDER, listChains, type Span } from "./journal/chain.ts";
import { chooseStretch, type Wish } from "./journal/moment.ts";
import { addLateLeases, type Reached, replayChain } from "./journal/replay.ts";
import { FRAME_KIND, framesIn, isChange, pairIn, parseSegmentName, timeIn } from "./journal/segment.ts";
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
}

export class Past implements AsyncDisposable {
  readonly revision: number;
  readonly timeMs: number;
  readonly reader: BoltReader;

  private constructor(
    readonly base: OpenedSnapshot,
    readonly reached: Reached,
    readonly options: PastOptions,
    readonly held: AsyncDisposableStack,
    readonly journal?: { chain: string; spool: Source },
  ) {
    [this.revision, this.timeMs, this.reader] = [reached.revision, reached.timeMs, base.reader];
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
    return new Past(base, { revision, timeMs: createdMs, leases: new Map() }, options, held.move());
  }

  /** By default, the newest moment. */
  static async inLocation(store: Store, options: PastOptions): Promise<Past> {
    using journal = await store.within(JOURNAL_FOLDER, false);
    const [chains, files] = [await listChains(journal), await store.list(() => true)];
    if (files.some(({ name }) => parseSegmentName(name))) {
      throw new QuorateError("usage", `${store.location} is a journal's own folder; give the location above it`);
    }
    const snapshots = await findSnapshots(store, files);
    const { span, snapshot, toMs } = await Promise.try(() => chooseStretch(chains, snapshots, options, store.location))
      .catch(namingLaterSnapshot(snapshots));
    const past = await (span ? Past.#inSpan(journal, span, options) : Past.inSnapshot(store, snapshot!.name, options))
      .catch(namingLaterSnapshot(snapshots));
    const { at, whole, log } = options;
    if (at !== undefined && (at > toMs || past.reached.paused)) {
      log.warn(
        `nothing was recorded in the ${
          formatDuration(at - past.timeMs)
        } before that time, so any change then is left out`,
      );
    }
    const others = whole
      ? chains.filter((chain) => chain !== span?.chain && chain.bases.length > 0).map(({ id }) => id)
      : [];
    if (others.length > 0) log.warn(`other chains are not read; give --chain for one of ${others.join(", ")}`);
    options.log.info(`reading revision ${past.revision}, as it was at ${formatTime(past.timeMs)}`);
    return past;
  }

  static async #inSpan(journal: Store, span: Span, options: PastOptions): Promise<Past> {
    await using held = new AsyncDisposableStack();
    const limit = { revision: options.revision ?? span.toRevision, timeMs: options.at ?? Infinity };
    const base = held.use(await openBase(journal, span, limit, options));
    const spool = held.use(await Scratch.create(options.tempDir, "read", false));
    const start = { revision: base.snapshot.contents.revision, timeMs: base.snapshot.createdMs };
    const reached = await replayChain(journal, span.chain, { start, limit, spool }, options);
    await addLateLeases(journal, span.chain, reached, options);
    const source = { ...await spool.finish(), chunkBytes: SPOOL_CHUNK_BYTES };
    return new Past(base, reached, options, held.move(), { chain: span.chain.id, spool: source });
  }

  /** Every change that is known, as etcd stores it, oldest first. */
  async *changes(): AsyncGenerator<Pair[]> {
    yield* this.#stored();
    for await (const frames of this.#journalled()) yield frames.filter(isChange).map(pairIn);
  }

  async *#stored(): AsyncGenerator<Pair[]> {
    for await (const leaf of this.reader.leaves("key")) {
      yield leaf.filter(({ key }) => mainRevision(key) <= this.revision);
    }
  }

  async *#journalled(): AsyncGenerator<Buffer[]> {
    const countGarbage = garbageCounter();
    for await (const frames of this.journal ? framesIn(chunksOf(this.journal.spool, this.options.signal)) : []) {
      countGarbage(SPOOL_CHUNK_BYTES);
      yield frames;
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
    for await (const leaf of this.#stored()) {
      yield* leaf.filter((change) => changedKey(change) === wanted).map(changeIn);
    }
    yield* this.#journalledHistory(key);
  }

  async *#journalledHistory(key: Buffer): AsyncGenerator<KeyChange & { timeMs?: number }> {
    const wanted = key.toString("latin1");
    let timeMs: number | undefined;
    for await (const frames of this.#journalled()) {
      for (const frame of frames) {
        if (frame[0] === FRAME_KIND.time) timeMs = timeIn(frame);
        else if (isChange(frame) && changedKey(pairIn(frame)) === wanted) yield { ...changeIn(pairIn(frame)), timeMs };
      }
    }
  }

  /** In the order of the keys. Only they are sorted in memory, while the values wait in a file. It yields at least once. */
  async *scan(
    prefix: Buffer,
    { limit = Infinity }: { limit?: number } = {},
  ): AsyncGenerator<{ revision: number; kvs: KeyValue[] }> {
    const { revision, options: { tempDir, signal } } = this;
    await using values = await Scratch.create(tempDir, "read", false);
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

/** The last snapshot before the moment, or if that is damaged, the one before it. */
async function openBase(
  journal: Store,
  { bases, chain }: Span,
  limit: { revision: number; timeMs: number },
  options: PastOptions,
): Promise<OpenedSnapshot> {
  // A snapshot's time is that of its save's start, so the journal tells whether it is from before.
  const surely = limit.timeMs === Infinity
    ? Infinity
    : chain.segments.reduce((most, { untilMs, last }) => untilMs <= limit.timeMs ? Math.max(most, last) : most, 0);
  const fit = bases.filter(({ record }, index) => index === 0 || record.revision <= Math.min(limit.revision, surely));
  if (!options.whole) fit.reverse();
  for (;;) {
    try {
      return await openSnapshot(journal, fit.shift()!.name, options);
    } catch (error) {
      if (fit.length === 0 || !isKind(error, "usage", "not-found")) throw error;
      options.log.warn(`starting from another snapshot, since ${messageOf(error)}`);
    }
  }
}

/** Where a chain is broken, an ordinary snapshot may have more than its last good moment. */
function namingLaterSnapshot(snapshots: Found[]): (error: unknown) => never {
  return (error) => {
    if (!(error instanceof QuorateError)) throw error;
    const later = snapshots.find(({ record }) => record && record.revision > Number(error.details.lastRevision));
    if (!later) throw error;
    const message = `${error.message}; the snapshot ${later.place} has revision ${later.record!.revision}`;
    throw new QuorateError(error.kind, message, { details: error.details });
  };
}
