// Opens the moment that `--from`, `--at` and `--revision` name, in a location's journal or its ordinary snapshots.
import { isKind, messageOf, QuorateError } from "../core/errors.ts";
import { formatDuration, formatTime } from "../core/units.ts";
import { sleep } from "../sys/time.ts";
import { readUsers } from "./format/users.ts";
import { findSnapshots, type Found } from "./inventory.ts";
import { type Base, type Chain, describeEnd, JOURNAL_FOLDER, listChains, type Span, spansOf } from "./journal/chain.ts";
import { chainTime, wallTime } from "./journal/clock.ts";
import { chooseStretch, END_GRACE_MS } from "./journal/moment.ts";
import { type Position, Replay } from "./journal/replay.ts";
import { parseSegmentName } from "./journal/segment.ts";
import { Past, type PastOptions } from "./past.ts";
import { findMomentUsers } from "./restore/moment-users.ts";
import { lockLocation } from "./store/folder-store.ts";
import { Scratch } from "./store/scratch.ts";
import type { Store } from "./store/store.ts";
import { type OpenedSnapshot, openSnapshot } from "./verify.ts";

/** A writer that is alive says so this often at least, on S3 too. */
const QUIET_MS = 25_000;
const POLL_MS = 500;

/** By default, the newest moment. */
export async function openMoment(store: Store, options: PastOptions): Promise<Past> {
  const { at, whole, log } = options;
  await using held = new AsyncDisposableStack();
  held.use(await lockLocation(store, "to read"));
  const journal = held.use(await store.within(JOURNAL_FOLDER, false));
  const files = await store.list(() => true);
  if (files.some(({ name }) => parseSegmentName(name))) {
    throw new QuorateError("usage", `${store.location} is a journal's own folder; give the location above it`);
  }
  const [chains, snapshots] = [await chainsReaching(journal, options), await findSnapshots(store, files)];
  const { span, snapshot, toMs } = await Promise.try(() => chooseStretch(chains, snapshots, options, store.location))
    .catch(namingLaterSnapshot(snapshots));
  const past = await (span ? openInSpan(journal, span, options) : Past.inSnapshot(store, snapshot!.name, options))
    .catch(namingLaterSnapshot(snapshots));
  past.held.use(held.move());
  if (at !== undefined && at > toMs) {
    log.warn(
      `nothing was recorded in the ${formatDuration(at - toMs)} before that time, so any change then is left out`,
    );
  }
  const others = whole
    ? chains.filter((chain) => chain !== span?.chain && chain.bases.length > 0).map(({ id }) => id)
    : [];
  if (others.length > 0) log.warn(`other chains are not read; give --chain for one of ${others.join(", ")}`);
  log.info(`reading revision ${past.revision}, as it was at ${formatTime(past.timeMs)}`);
  return past;
}

/** A time of the last seconds may still be on its way from the writer. */
async function chainsReaching(journal: Store, { at, signal, progress }: PastOptions): Promise<Chain[]> {
  for (const giveUpAt = performance.now() + QUIET_MS;; await sleep(POLL_MS, signal)) {
    const chains = await listChains(journal);
    const endMs = Math.max(...chains.flatMap(spansOf).map(({ toMs }) => toMs));
    const nowMs = Date.now();
    const mayCome = at !== undefined && endMs < at && at <= nowMs + END_GRACE_MS && nowMs - endMs < QUIET_MS;
    if (!mayCome || performance.now() > giveUpAt) return chains;
    progress.show("waiting for the journal to reach that time");
  }
}

export async function openInSpan(journal: Store, span: Span, options: PastOptions): Promise<Past> {
  const { at, revision, log } = options;
  const { clock } = span.chain;
  const { chainMs, part } = at === undefined ? { chainMs: undefined, part: undefined } : chainTime(clock, at);
  if (part?.wrong) {
    throw new QuorateError(
      "refused",
      `the journal's clock was wrong around ${formatTime(at!)}, or this machine's is, so that time cannot be found; ` +
        'give --revision, which "quorate kv history" helps to choose',
      { details: { problem: "clock" } },
    );
  }
  if (part?.stepped) {
    log.warn("the journal's clock was set while it ran, and its times go by where that clock stood last");
  }
  await using held = new AsyncDisposableStack();
  const limit = { revision: revision ?? span.toRevision, timeMs: chainMs ?? Infinity };
  const [base, opened] = await openBase(journal, span, limit, options);
  held.use(opened);
  const spool = held.use(await Scratch.create(options.tempDir, "read", false, options));
  const start = { revision: opened.snapshot.contents.revision, timeMs: base.chainMs };
  const replay = new Replay(journal, span.chain, start, options);
  await replay.run(limit, spool);
  if (replay.followedByLate) {
    const last = { toRevision: replay.reached.revision, toMs: wallTime(clock, replay.reached.timeMs) };
    throw new QuorateError(
      "not-found",
      `the journal was away at ${formatTime(at!)}, and cannot tell when the next changes were made; ` +
        `the last moment before it is ${describeEnd(last)}, and --revision gives each of those changes`,
      { details: { problem: "away", lastRevision: last.toRevision } },
    );
  }
  const wish = { ...options, timeMs: chainMs, newest: at === undefined && revision === undefined };
  const users = options.forRestore
    ? await findMomentUsers(replay, { users: await readUsers(opened.reader), revision: start.revision }, wish)
    : undefined;
  const moment = users?.moment ?? replay.reached;
  const journalled = { replay, users, spool: await spool.finish() };
  return new Past(opened, { ...moment, timeMs: wallTime(clock, moment.timeMs) }, options, held.move(), journalled);
}

/** The last snapshot before the moment, or if that is damaged, the one before it. */
async function openBase(
  journal: Store,
  { bases, chain }: Span,
  limit: Position,
  options: PastOptions,
): Promise<[Base, OpenedSnapshot]> {
  // An older snapshot's time is that of its save's start, so the journal tells whether it is from before.
  const surely = limit.timeMs === Infinity
    ? Infinity
    : chain.segments.reduce((most, { untilMs, last }) => untilMs <= limit.timeMs ? Math.max(most, last) : most, 0);
  const fit = bases.filter(({ record, chainMs }, index) =>
    index === 0 || (record.revision <= Math.min(limit.revision, surely) && chainMs <= limit.timeMs)
  );
  if (!options.whole) fit.reverse();
  for (;;) {
    const base = fit.shift()!;
    try {
      return [base, await openSnapshot(journal, base.name, options)];
    } catch (error) {
      if (fit.length === 0 || !isKind(error, "usage", "not-found")) throw error;
      options.log.warn(`starting from another snapshot, since ${messageOf(error)}`);
    }
  }
}

/** Where a chain is broken, an ordinary snapshot may have more than its last good moment. */
function namingLaterSnapshot(snapshots: Found[]): (error: unknown) => never {
  return (error) => {
    if (!(error instanceof QuorateError) || error.details.problem === "away") throw error;
    const later = snapshots.find(({ record }) => record && record.revision > Number(error.details.lastRevision));
    if (!later) throw error;
    const message = `${error.message}; the snapshot ${later.place} has revision ${later.record!.revision}`;
    throw new QuorateError(error.kind, message, { details: error.details });
  };
}
