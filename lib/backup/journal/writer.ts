// Cuts a chain's frames into segments, and merges the small ones, of which there would be 86,400 a day.
import { Buffer } from "node:buffer";
import { releaseMemory } from "../../sys/garbage.ts";
import { encrypted } from "../format/age.ts";
import { isEncrypting, type SaveOptions } from "../save/save.ts";
import { Scratch } from "../store/scratch.ts";
import type { Store } from "../store/store.ts";
import { CLOCK_MARK_CONTENT } from "./clock.ts";
import type { Batch, ChainEnd } from "./feed.ts";
import { lateFrame, NO_MARK, parseSegmentName, SEGMENT_HEAD, segmentName, timeFrame } from "./segment.ts";
import type { WriterClock } from "./writer-clock.ts";

const MAX_WAITING_BYTES = 4_000_000;
const RELEASE_EVERY_BYTES = 6_000_000;
/** For the head, the encryption and a clock mark. */
const SLACK_BYTES = 100_000;
const MERGE = { segments: 60, bytes: 4_000_000 };
/** An idle journal still writes this often, to show that it is alive. */
const HEARTBEAT_MS = 10_000;
/** A change may be this old when it comes, and still get the time of its coming. */
const LATE_MS = 3000;

export interface WriterOptions extends Pick<SaveOptions, "node" | "tempDir" | "encryptTo"> {
  clock: WriterClock;
  onBatch(batch: Batch): void;
  /** Before so many bytes are written. */
  makeRoom(bytes: number): Promise<void>;
}

interface Reach extends Required<ChainEnd> {
  untilMs: number;
}

export class ChainWriter {
  /** How far the frames go that have been taken, stored or not. */
  readonly reach: Reach;
  /** The writer had every change that was made until then. */
  currentMs = -Infinity;
  /** It has seen that the cluster's history is the chain's, or has nothing to compare. */
  compared: boolean;
  /** Of all the segments that it has stored, with no copies. */
  storedBytes = 0;
  #stored: Reach;
  #awaited: { revision: number; timeMs: number }[] = [];
  #waiting: Buffer[] = [];
  #waitingBytes = 0;
  #writtenBytes = 0;
  #unmerged: { name: string; after: number; content: Buffer }[] = [];
  #turn: Promise<void> = Promise.resolve();

  constructor(
    readonly journal: Store,
    readonly chain: string,
    end: ChainEnd & { untilMs: number },
    readonly options: WriterOptions,
  ) {
    this.reach = { last: end.last, untilMs: end.untilMs, mark: end.mark ?? NO_MARK };
    this.#stored = { ...this.reach };
    this.compared = this.reach.mark === NO_MARK;
  }

  /** Takes a watch's batches until it fails. It stops reading while the location is behind, and etcd then holds them. */
  async consume(batches: AsyncGenerator<Batch>): Promise<void> {
    for await (const batch of batches) {
      if (batch.whole) this.record(this.#take(batch, this.reach));
      else await this.#writeLarge(batch, batches);
      this.#catchUp();
      if (this.#waitingBytes > MAX_WAITING_BYTES) await this.flush();
    }
  }

  /** The cluster had no later revision at that time. */
  expect(revision: number, timeMs: number): void {
    if (this.#awaited.at(-1)?.revision === revision) this.#awaited.pop();
    this.#awaited.push({ revision, timeMs });
    this.#catchUp();
  }

  #catchUp(): void {
    while (this.compared && this.#awaited[0]?.revision <= this.reach.last) {
      this.currentMs = this.#awaited.shift()!.timeMs;
    }
  }

  /** Adds frames, after the changes that have come so far. */
  record(frames: Buffer): void {
    if (frames.length === 0) return;
    this.#waiting.push(frames);
    this.#waitingBytes += frames.length;
  }

  get hasChanges(): boolean {
    return this.reach.last > this.#stored.last;
  }

  get isDue(): boolean {
    return this.#waiting.length > 0 || this.reach.mark !== this.#stored.mark || this.options.clock.hasStepped ||
      this.currentMs - this.#stored.untilMs >= HEARTBEAT_MS;
  }

  /** Writes what waits, and until when nothing more is known to have changed. */
  flush(): Promise<void> {
    return this.#inTurn(() => this.#writeWaiting());
  }

  /** After one failure, nothing more is written: it would follow a hole. */
  #inTurn(work: () => Promise<void>): Promise<void> {
    return this.#turn = this.#turn.then(work);
  }

  #take(batch: Batch, reach: Reach): Buffer {
    const { frames, last, mark } = batch;
    this.options.onBatch(batch);
    this.compared = true;
    Object.assign(reach, { last, mark });
    if (frames.length === 0) return Buffer.alloc(0);
    const nowMs = this.options.clock.now();
    const late = nowMs - this.currentMs > LATE_MS ? [this.#quietUntilCurrent(reach), lateFrame()] : [];
    return Buffer.concat([...late, timeFrame(reach.untilMs = nowMs), ...frames]);
  }

  #quietUntilCurrent(reach: Reach): Buffer {
    return this.currentMs > reach.untilMs ? timeFrame(reach.untilMs = this.currentMs) : Buffer.alloc(0);
  }

  async #writeWaiting(): Promise<void> {
    this.record(this.#quietUntilCurrent(this.reach));
    if (this.#waiting.length === 0 && this.reach.mark === this.#stored.mark) return;
    const [content, reach, after] = [Buffer.concat(this.#waiting), { ...this.reach }, this.#stored.last];
    [this.#waiting, this.#waitingBytes] = [[], 0];
    const name = await this.#write([content], after, reach);
    this.storedBytes += content.length;
    const unmergedBytes = this.#unmerged.reduce((sum, each) => sum + each.content.length, content.length);
    if (unmergedBytes > MERGE.bytes) await this.#merge();
    this.#stored = reach;
    if (content.length < MERGE.bytes / 2) this.#unmerged.push({ name, after, content });
    else await this.#merge();
    if (this.#unmerged.length >= MERGE.segments) await this.#merge();
  }

  /** From memory, since a node cannot read what it has encrypted. */
  async #merge(): Promise<void> {
    const small = this.#unmerged.splice(0);
    if (small.length < 2) return;
    const reach = parseSegmentName(small.at(-1)!.name)!;
    const merged = await this.#write(small.map(({ content }) => content), small[0].after, reach);
    for (const { name } of small) if (name !== merged) await this.journal.remove(name);
  }

  /** A large reply goes straight to a segment of its own, since one revision can be larger than memory should be. */
  #writeLarge(first: Batch, rest: AsyncGenerator<Batch>): Promise<void> {
    return this.#inTurn(async () => {
      await this.#writeWaiting();
      await this.#merge();
      const reach = { ...this.reach };
      const take = async (batch: Batch): Promise<Buffer> => {
        const frames = this.#take(batch, reach);
        await this.options.makeRoom(frames.length + MAX_WAITING_BYTES);
        this.storedBytes += frames.length;
        return frames;
      };
      async function* content(): AsyncGenerator<Buffer> {
        for (let batch = first;; batch = (await rest.next()).value) {
          yield await take(batch);
          if (batch.whole) return;
        }
      }
      await this.#write(content(), this.#stored.last, reach);
      this.#stored = { ...Object.assign(this.reach, reach) };
    });
  }

  /** `reach` is read once the content has been. Gives the name. */
  async #write(content: Buffer[] | AsyncIterable<Buffer>, after: number, reach: Reach): Promise<string> {
    const { journal, chain, options: { encryptTo, clock } } = this;
    async function* plain(): AsyncGenerator<Buffer> {
      yield SEGMENT_HEAD;
      yield* content;
    }
    const known = Array.isArray(content) ? content : [];
    await this.options.makeRoom(known.reduce((sum, { length }) => sum + length, SLACK_BYTES));
    await clock.mark({ put: (name) => this.#putMark(name), remove: (name) => journal.remove(name) });
    const encrypts = isEncrypting(this.options);
    await using file = await this.#newScratch();
    const hash = await file.fill(encrypts ? encrypted(plain(), encryptTo!) : plain());
    const name = segmentName({ ...reach, chain, after, hash, encrypted: encrypts });
    await journal.put(name, file);
    // Frames wait long enough to outlive the cheap collections.
    if ((this.#writtenBytes += file.size) > RELEASE_EVERY_BYTES) {
      this.#writtenBytes = 0;
      releaseMemory();
    }
    return name;
  }

  async #putMark(name: string): Promise<void> {
    await using file = await this.#newScratch();
    await file.append(Buffer.from(CLOCK_MARK_CONTENT));
    await file.finish();
    await this.journal.put(name, file);
  }

  #newScratch(): Promise<Scratch> {
    const { journal: { s3, location }, options: { node, tempDir } } = this;
    return Scratch.create(s3 ? tempDir : location, node, !s3, { inTransit: s3 !== undefined });
  }
}
