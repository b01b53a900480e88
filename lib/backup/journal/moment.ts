// What `--from`, `--at` and `--revision` stand for. It never takes another moment without saying so.
import { QuorateError } from "../../core/errors.ts";
import { formatTime } from "../../core/units.ts";
import type { Found } from "../inventory.ts";
import { type Chain, describeEnd, refuseMissing, type Span, spansOf } from "./chain.ts";
import { CLOCK_SKEW_MS, wallTime } from "./clock.ts";

/** The writer asks every second, so a journal ends up to this long before its cluster did. */
export const END_GRACE_MS = 2000;

export interface Wish {
  /** In milliseconds. */
  at?: number;
  revision?: number;
  chain?: string;
  clusterId?: string;
  /** Default: this machine's time. */
  nowMs?: number;
}

/** A span of the journal, or one ordinary snapshot. */
export interface Stretch extends Pick<Span, "fromRevision" | "toRevision" | "fromMs" | "toMs"> {
  clusterId?: string;
  span?: Span;
  snapshot?: Found;
}

/** How far the writers' wall clocks have been ahead. A snapshot that was saved meanwhile is dated that much later. */
function clockErrors({ marks, clock }: Chain): number[] {
  return [0, ...marks.map(({ sinceMs, shiftMs }) => sinceMs + shiftMs - wallTime(clock, sinceMs))];
}

/** Newest first. */
export function stretchesIn(chains: Chain[], snapshots: Found[], wish: Wish): Stretch[] {
  const spans = chains.flatMap(spansOf).map((span): Stretch => ({ ...span, span, clusterId: span.chain.clusterId }));
  const points = snapshots.map((snapshot): Stretch => {
    const { createdMs, record: { clusterId, revision = NaN } = {} } = snapshot;
    return { snapshot, clusterId, fromRevision: revision, toRevision: revision, fromMs: createdMs, toMs: createdMs };
  });
  const isJournalled = ({ clusterId, toRevision, toMs }: Stretch): boolean =>
    spans.some((span) =>
      span.clusterId === clusterId && span.fromRevision <= toRevision && toRevision <= span.toRevision &&
      clockErrors(span.span!.chain).some((ms) => span.fromMs <= toMs - ms && toMs - ms <= span.toMs + CLOCK_SKEW_MS)
    );
  // Another node's clock was ahead as it saved, and the journal has gone past that snapshot since.
  const limitMs = (wish.nowMs ?? Date.now()) + CLOCK_SKEW_MS;
  const isMisdated = ({ clusterId, toRevision, toMs }: Stretch): boolean =>
    toMs > limitMs && toRevision !== wish.revision &&
    spans.some((span) => span.clusterId === clusterId && span.toMs <= limitMs && span.toRevision >= toRevision);
  return [...spans, ...points.filter((point) => !isJournalled(point) && !isMisdated(point))].filter((
    { clusterId, span },
  ) => (wish.clusterId ?? clusterId) === clusterId && (wish.chain ?? span?.chain.id) === span?.chain.id).sort((a, b) =>
    b.toMs - a.toMs
  );
}

export function chooseStretch(chains: Chain[], snapshots: Found[], wish: Wish, location: string): Stretch {
  const all = stretchesIn(chains, snapshots, wish);
  const absent = (why: string): QuorateError =>
    new QuorateError("not-found", `${location} ${why}; "quorate snapshot list" shows what can be restored`);
  if (all.length === 0) {
    throw absent(`holds no backup${wish.chain ?? wish.clusterId ? " that fits --chain or --cluster-id" : ""}`);
  }
  const { at, revision } = wish;
  if (revision !== undefined) {
    const holders = all.filter(({ fromRevision, toRevision }) => fromRevision <= revision && revision <= toRevision);
    if (holders.length > 0) return onlyOne(holders, `revision ${revision}`);
    for (const { span } of all) {
      if (span && span.toRevision < revision && revision <= (span.resumesAfter ?? 0)) refuseMissing(span);
    }
    const before = all.find(({ toRevision }) => toRevision < revision);
    throw absent(
      `does not have revision ${revision}${before ? `, and the last before it is ${describeEnd(before)}` : ""}`,
    );
  }
  if (at === undefined) return newestOf(all, location);
  const holders = all.filter(({ fromMs, toMs }) => fromMs <= at && at <= toMs);
  if (holders.length > 0) return onlyOne(holders, formatTime(at));
  const before = all.find(({ toMs }) => toMs < at);
  if (!before) {
    throw absent(
      `has nothing as old as ${formatTime(at)}, and begins at ${
        formatTime(Math.min(...all.map(({ fromMs }) => fromMs)))
      }`,
    );
  }
  if (before.span) refuseMissing(before.span);
  if (!all.some(({ span }) => span)) return onlyOne(all.filter(({ toMs }) => toMs < at), "that time");
  if (before === all[0] && at - before.toMs <= END_GRACE_MS) return before;
  throw absent(
    `${before === all[0] ? "ends before" : "has a gap at"} ${formatTime(at)}, and the last moment before it is ${
      describeEnd(before)
    }`,
  );
}

function onlyOne(holders: Stretch[], what: string): Stretch {
  const chains = new Set(holders.flatMap(({ span }) => span?.chain.id ?? []));
  const clusters = new Set(holders.flatMap(({ clusterId }) => clusterId ?? []));
  if (clusters.size > 1) {
    throw new QuorateError(
      "refused",
      `the clusters ${[...clusters].join(" and ")} each have ${what}; give --cluster-id`,
    );
  }
  if (chains.size > 1) {
    throw new QuorateError("refused", `the chains ${[...chains].join(" and ")} each have ${what}; give --chain`);
  }
  return holders.find(({ span }) => span) ?? holders[0];
}

function newestOf(all: Stretch[], location: string): Stretch {
  const [newest] = all;
  onlyOne(all.map((stretch) => ({ ...stretch, span: undefined })), `backups in ${location}`);
  const higher = all.find(({ toRevision }) => toRevision > newest.toRevision);
  if (higher) {
    const doubt = `the newest moment has revision ${newest.toRevision}, so the cluster may have been wiped`;
    throw new QuorateError("refused", `${doubt}; an earlier one is ${describeEnd(higher)}; give --at or --revision`);
  }
  if (newest.span) refuseMissing(newest.span);
  return newest;
}
