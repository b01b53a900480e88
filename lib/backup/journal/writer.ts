// Cuts a chain's frames into segments, and merges the small ones, of which there would be 86,400 a day.
import { Buffer } from "node:buffer";
import { releaseMemory } from "../../sys/garbage.ts";
import { encrypted } from "../format/age.ts";
import { isEncrypting, type SaveOptions } from "../save/save.ts";
import { Scratch } from "../store/scratch.ts";
import type { Store } from "../store/store.ts";
import type { Batch, ChainEnd } from "./feed.ts";
import type { AskTtl, LeaseTtls } from "./leases.ts";
import { NO_MARK, parseSegmentName, resumedFrame, SEGMENT_HEAD, segmentName, timeFrame } from "./segment.ts";

const MAX_WAITING_BYTES = 4_000_000;
const RELEASE_EVERY_BYTES = 6_000_000;
const MERGE = { segments: 60, bytes: 4_000_000 };
/** An idle journal still writes this often, to show that it is alive. */
const HEARTBEAT_MS = 10_000;

export interface WriterOptions extends Pick<SaveOptions, "node" | "tempDir" | "encryptTo"> {
  leases: LeaseTtls;
  ttlOf: AskTtl;
}

interface Reach extends Required<ChainEnd> {
  untilMs: number;
}

export class ChainWriter {
  /** How far the frames go that have been taken, stored or not. */
  readonly reach: Reach;
  #stored: Reach;
  #resumes: boolean;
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
    this.reach = { ...end, mark: end.mark ?? NO_MARK };
    this.#stored = { ...this.reach };
    this.#resumes = end.mark !== undefined;
  }

  /** Takes a watch's batches until it fails. It stops reading while the location is behind, and etcd then holds them. */
  async consume(batches: AsyncGenerator<Batch>, onBatch: () => void): Promise<void> {
    for await (const batch of batches) {
      onBatch();
      if (batch.whole) this.#keep(this.#take(batch, this.reach));
      else await this.#writeLarge(batch, batches, onBatch);
      if (this.#waitingBytes > MAX_WAITING_BYTES) await this.flush();
    }
  }

  /** The cluster had no later revision at that time. */
  completeAt(ms: number): void {
    if (this.#waiting.length > 0 || ms - this.#stored.untilMs < HEARTBEAT_MS || ms <= this.reach.untilMs) return;
    this.#keep(timeFrame(this.reach.untilMs = ms));
  }

  flush(): Promise<void> {
    return this.#inTurn(() => this.#writeWaiting());
  }

  /** After one failure, nothing more is written: it would follow a hole. */
  #inTurn(work: () => Promise<void>): Promise<void> {
    return this.#turn = this.#turn.then(work);
  }

  #keep(bytes: Buffer): void {
    this.#waiting.push(bytes);
    this.#waitingBytes += bytes.length;
  }

  #take({ frames, leaseIds, last, mark }: Batch, reach: Reach): Buffer {
    Object.assign(reach, { last, mark, untilMs: Math.max(reach.untilMs, Date.now()) });
    this.options.leases.note(leaseIds);
    const pause = this.#resumes ? [resumedFrame()] : [];
    this.#resumes = false;
    return Buffer.concat([...pause, timeFrame(reach.untilMs), ...frames]);
  }

  #leaseFrames(): Promise<Buffer> {
    return this.options.leases.frames(this.options.ttlOf);
  }

  async #writeWaiting(): Promise<void> {
    if (this.#waiting.length === 0) return;
    const [frames, reach, after] = [this.#waiting, { ...this.reach }, this.#stored.last];
    [this.#waiting, this.#waitingBytes] = [[], 0];
    const content = Buffer.concat([...frames, await this.#leaseFrames()]);
    const name = await this.#write([content], after, reach);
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
    await this.#write(small.map(({ content }) => content), small[0].after, parseSegmentName(small.at(-1)!.name)!);
    for (const { name } of small) await this.journal.remove(name);
  }

  /** A large reply goes straight to a segment of its own, since one revision can be larger than memory should be. */
  #writeLarge(first: Batch, rest: AsyncGenerator<Batch>, onBatch: () => void): Promise<void> {
    return this.#inTurn(async () => {
      await this.#writeWaiting();
      await this.#merge();
      const reach = { ...this.reach };
      const take = (batch: Batch): Buffer => this.#take(batch, reach);
      const leases = (): Promise<Buffer> => this.#leaseFrames();
      async function* content(): AsyncGenerator<Buffer> {
        for (let batch = first;; batch = (await rest.next()).value) {
          onBatch();
          yield take(batch);
          if (batch.whole) return yield await leases();
        }
      }
      await this.#write(content(), this.#stored.last, reach);
      this.#stored = { ...Object.assign(this.reach, reach) };
    });
  }

  /** `reach` is read once the content has been. Gives the name. */
  async #write(content: Iterable<Buffer> | AsyncIterable<Buffer>, after: number, reach: Reach): Promise<string> {
    const { journal, chain, options: { node, tempDir, encryptTo } } = this;
    async function* plain(): AsyncGenerator<Buffer> {
      yield SEGMENT_HEAD;
      yield* content;
    }
    const encrypts = isEncrypting(this.options);
    await using file = await Scratch.create(journal.s3 ? tempDir : journal.location, node, !journal.s3);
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
}
