// Reads a chain's segments up to a moment, into a file that can be read as often as is needed.
import { Buffer } from "node:buffer";
import { messageOf, QuorateError } from "../../core/errors.ts";
import type { Reporting } from "../../sys/log.ts";
import { Damage } from "../format/source.ts";
import type { Scratch } from "../store/scratch.ts";
import { placeOf, type Store } from "../store/store.ts";
import { type Chain, listChains } from "./chain.ts";
import { SideFacts } from "./side-facts.ts";
import {
  blameSegment,
  FRAME_KIND,
  isChange,
  readSegment,
  revisionIn,
  type Segment,
  SEGMENT_HEAD,
  type SegmentReading,
  timeIn,
} from "./segment.ts";

const MAX_RELISTINGS = 100;
/** Segments that end at a snapshot's revision and are this much older can tell nothing that it does not. */
const BEFORE_BASE_MS = 3600_000;

type ReplayOptions = Reporting & SegmentReading;

/** Times are on the chain's own clock. */
export interface Position {
  revision: number;
  /** The last time at which the cluster is known to have been at that revision. */
  timeMs: number;
}

export class Replay {
  readonly reached: Position;
  readonly facts = new SideFacts();
  /** The next changes were caught up on later, so they may be from before the time that was asked for. */
  followedByLate = false;
  #ended = false;

  constructor(readonly journal: Store, public chain: Chain, start: Position, readonly options: ReplayOptions) {
    this.reached = { ...start };
  }

  /** Writes the changes to `spool`, as one segment, until either limit. */
  async run(limit: Position, spool: Scratch): Promise<void> {
    const { reached, options: { progress } } = this;
    await spool.append(SEGMENT_HEAD);
    for await (const { segment, batches } of this.#segments()) {
      if (segment.last > segment.after && segment.after >= limit.revision && limit.timeMs === Infinity) return;
      progress.show(`reading the journal at revision ${reached.revision}`);
      const take = this.#taker(segment, limit);
      for await (const frames of batches) await spool.append(Buffer.concat(frames.filter(take)));
      if (this.#ended) return;
    }
    if (reached.revision >= limit.revision) return;
    throw new QuorateError(
      "usage",
      `the segments of chain ${this.chain.id} after revision ${reached.revision} have gone`,
      {
        details: { problem: "missing", lastRevision: reached.revision },
      },
    );
  }

  /** Says of each of a segment's frames, in turn, whether it goes into the spool. */
  #taker(segment: Segment, limit: Position): (frame: Buffer) => boolean {
    const { reached, facts } = this;
    const [after, seen] = [reached.revision, { revision: segment.after, timeMs: 0 }];
    let [previous, endedLate]: [number, boolean] = [0, false];
    return (frame) => {
      const [kind, change, afterLate] = [frame[0], isChange(frame), previous === FRAME_KIND.late];
      previous = kind;
      this.followedByLate ||= endedLate && change;
      endedLate = false;
      if (this.#ended) return false;
      if (kind === FRAME_KIND.time) seen.timeMs = timeIn(frame);
      else if (change) seen.revision = revisionIn(frame);
      if (seen.revision < after) return false;
      if (seen.revision > limit.revision || seen.timeMs > limit.timeMs) {
        [this.#ended, endedLate] = [true, afterLate];
        return false;
      }
      if (!change) facts.add(frame, seen.revision);
      if (change ? seen.revision === after : kind !== FRAME_KIND.time) return false;
      // A time before a change that is left out is not one at which the cluster was still here.
      if (change || limit.timeMs < Infinity || seen.revision < limit.revision) {
        reached.timeMs = Math.max(reached.timeMs, seen.timeMs);
      }
      reached.revision = seen.revision;
      return true;
    };
  }

  /**
   * The frames from the moment on that `wanted` picks, a segment at a time. It ends quietly at one that cannot be read,
   * since the moment itself is whole.
   */
  async *later(wanted: (frame: Buffer) => boolean): AsyncGenerator<Buffer[]> {
    const from = this.reached.revision;
    try {
      for await (const { segment, batches } of this.#segments()) {
        const picked: Buffer[] = [];
        let revision = segment.after;
        for await (const frames of batches) {
          for (const frame of frames) {
            const change = isChange(frame);
            if (change) revision = revisionIn(frame);
            if (revision >= from + Number(change) && wanted(frame)) picked.push(Buffer.from(frame));
          }
        }
        yield picked;
      }
    } catch (error) {
      if (!(error instanceof QuorateError) || error.kind !== "usage") throw error;
      this.options.log.warn(`what the journal learned after that moment is left out, since ${messageOf(error)}`);
    }
  }

  /** From where it has reached. Those with no new revision are read too, since they may tell of leases and users. */
  async *#segments(): AsyncGenerator<{ segment: Segment; batches: AsyncIterable<Buffer[]> | Buffer[][] }> {
    const { journal, options } = this;
    const start = { ...this.reached };
    const read = new Set<string>();
    for (let [revision, listings] = [start.revision, 0]; listings < MAX_RELISTINGS; listings++) {
      let gone = false;
      for (const segment of this.chain.segments) {
        const { name, after, last, untilMs } = segment;
        if (read.has(name) || last < revision) continue;
        if (last === start.revision && untilMs < start.timeMs - BEFORE_BASE_MS) continue;
        if (after > revision) break;
        using source = await journal.open(name);
        if ((gone = !source)) break;
        const batches = readSegment(source!, segment, options);
        const place = placeOf(journal, name);
        yield {
          segment,
          batches: last > revision ? blamed(batches, place, segment) : await unlessDamaged(batches, place, options),
        };
        read.add(name);
        revision = last;
      }
      if (!gone) return;
      // The writer has merged it with others meanwhile.
      this.chain = (await listChains(journal)).find(({ id }) => id === this.chain.id) ??
        { ...this.chain, segments: [] };
    }
  }
}

async function* blamed(batches: AsyncIterable<Buffer[]>, place: string, segment: Segment): AsyncGenerator<Buffer[]> {
  try {
    yield* batches;
  } catch (error) {
    throw blameSegment(error, place, segment);
  }
}

/** For a segment that no revision depends on. Its changes are known already. */
async function unlessDamaged(batches: AsyncIterable<Buffer[]>, place: string, { log }: Reporting): Promise<Buffer[][]> {
  const kept: Buffer[][] = [];
  try {
    for await (const frames of batches) {
      // Of a run of changes only the last is needed, to tell where the frames after it stand.
      const needed = frames.filter((frame, index) =>
        !isChange(frame) || !frames[index + 1] || !isChange(frames[index + 1])
      );
      kept.push(needed.map((frame) => Buffer.from(frame)));
    }
  } catch (error) {
    if (!(error instanceof Damage)) throw error;
    log.warn(`${place} is damaged, but holds no change that is needed`);
    return [];
  }
  return kept;
}
