// Reads a chain's segments once, into a file that can be read as often as is needed.
import { Buffer } from "node:buffer";
import { QuorateError } from "../../core/errors.ts";
import type { Reporting } from "../../sys/log.ts";
import type { Scratch } from "../store/scratch.ts";
import { placeOf, type Store } from "../store/store.ts";
import { type Chain, listChains } from "./chain.ts";
import {
  blameSegment,
  FRAME_KIND,
  isChange,
  leaseIn,
  readSegment,
  revisionIn,
  type Segment,
  SEGMENT_HEAD,
  type SegmentReading,
  timeIn,
} from "./segment.ts";

const MAX_RELISTINGS = 100;
const LATE_LEASE_SEGMENTS = 3;

export interface Position {
  revision: number;
  /** The last time at which the cluster is known to have been at that revision. */
  timeMs: number;
}

export interface Reached extends Position {
  /** TTLs in seconds, by the leases' decimal IDs. */
  leases: Map<string, number>;
  /** The writer was away from then until after the time that was asked for. */
  paused?: boolean;
}

/** Of the segments that overlap, the one that leads furthest. */
function* pathFrom({ segments }: Chain, start: Position): Generator<Segment> {
  let { revision, timeMs } = start;
  for (let index = 0;;) {
    let best: Segment | undefined;
    for (; index < segments.length && segments[index].after <= revision; index++) {
      const each = segments[index];
      if (!best || (each.last - best.last || each.untilMs - best.untilMs) > 0) best = each;
    }
    if (!best || (best.last - revision || best.untilMs - timeMs) <= 0) return;
    yield best;
    [revision, timeMs] = [best.last, best.untilMs];
  }
}

/** Writes the changes after `start` to `spool`, as one segment, until either limit. */
export async function replayChain(
  journal: Store,
  chain: Chain,
  { start, limit, spool }: { start: Position; limit: Position; spool: Scratch },
  options: Reporting & SegmentReading,
): Promise<Reached> {
  const reached: Reached = { ...start, leases: new Map() };
  let ended = false;
  const copy = async (frames: Buffer[], after: number, seen: Position): Promise<void> => {
    const kept: Buffer[] = [];
    for (const frame of frames) {
      if (frame[0] === FRAME_KIND.lease) reached.leases.set(...leaseIn(frame));
      else if (frame[0] === FRAME_KIND.time) seen.timeMs = timeIn(frame);
      else if (isChange(frame)) seen.revision = revisionIn(frame);
      ended ||= seen.revision > limit.revision || (seen.timeMs > limit.timeMs && seen.revision >= after);
      if (
        ended || seen.revision < after || frame[0] === FRAME_KIND.lease || (isChange(frame) && seen.revision === after)
      ) {
        continue;
      }
      kept.push(frame);
      reached.paused = frame[0] === FRAME_KIND.resumed;
      // A time before a change that is left out is not one at which the cluster was still here.
      if (isChange(frame) || limit.timeMs < Infinity || seen.revision < limit.revision) {
        reached.timeMs = Math.max(reached.timeMs, seen.timeMs);
      }
      reached.revision = seen.revision;
    }
    await spool.append(Buffer.concat(kept));
  };
  await spool.append(SEGMENT_HEAD);
  for (let relistings = 0; relistings < MAX_RELISTINGS; relistings++) {
    let gone = false;
    for (const segment of pathFrom(chain, reached)) {
      if (ended || (reached.revision === limit.revision && limit.timeMs === Infinity)) return reached;
      using source = await journal.open(segment.name);
      if ((gone = !source)) break;
      options.progress.show(`reading the journal at revision ${reached.revision}`);
      const [after, seen] = [reached.revision, { revision: segment.after, timeMs: 0 }];
      try {
        for await (const frames of readSegment(source!, segment, options)) await copy(frames, after, seen);
      } catch (error) {
        throw blameSegment(error, placeOf(journal, segment.name), segment);
      }
    }
    if (ended || (!gone && reached.revision >= limit.revision)) return reached;
    if (!gone && relistings > 0) break;
    // The writer has merged it with others meanwhile.
    chain = (await listChains(journal)).find(({ id }) => id === chain.id) ?? { ...chain, segments: [] };
  }
  throw new QuorateError("usage", `the segments of chain ${chain.id} after revision ${reached.revision} have gone`, {
    details: { problem: "missing", lastRevision: reached.revision },
  });
}

/** A TTL that the writer learned late is in a segment after the moment. */
export async function addLateLeases(
  journal: Store,
  chain: Chain,
  reached: Reached,
  options: SegmentReading,
): Promise<void> {
  try {
    for (const segment of pathFrom(chain, reached).take(LATE_LEASE_SEGMENTS)) {
      using source = await journal.open(segment.name);
      const frames: Buffer[] = [];
      for await (const batch of readSegment(source!, segment, options)) {
        frames.push(...batch.filter(([kind]) => kind === FRAME_KIND.lease));
      }
      for (const frame of frames) reached.leases.set(...leaseIn(frame));
    }
  } catch {
    // The moment itself is whole, whatever has become of those.
    options.signal.throwIfAborted();
  }
}
