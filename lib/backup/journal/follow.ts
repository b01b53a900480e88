// Journals every change, and starts again from what the location holds after anything has gone wrong.
import { type Cluster, NotYet } from "../../cluster/cluster.ts";
import { messageOf } from "../../core/errors.ts";
import type { EtcdClient } from "../../etcd/client.ts";
import { EtcdError } from "../../etcd/errors.ts";
import { range } from "../../etcd/kv.ts";
import { grantedTtl } from "../../etcd/lease.ts";
import { HEALTH_KEY } from "../../etcd/status.ts";
import { WatchOvertaken } from "../../etcd/watch.ts";
import { rateLimited, sayingOnce } from "../../sys/log.ts";
import { backoffMs } from "../../sys/retry.ts";
import { scope, sleep } from "../../sys/time.ts";
import { Damage } from "../format/source.ts";
import type { BackupOptions } from "../save/backup.ts";
import { findDonor } from "../save/download.ts";
import { saveSnapshot } from "../save/save.ts";
import { sweepScratch } from "../store/scratch.ts";
import type { Store } from "../store/store.ts";
import { type Chain, describeMissing, JOURNAL_FOLDER, listChains, newChain, spansOf } from "./chain.ts";
import { ChainBroken, type ChainEnd, feedFrom } from "./feed.ts";
import { LeaseTtls } from "./leases.ts";
import { checkSegment, NO_MARK, type Segment } from "./segment.ts";
import { awaitWritersTurn } from "./turn.ts";
import { pruneJournal } from "./upkeep.ts";
import { ChainWriter } from "./writer.ts";

const FLUSH_MS = { folder: 1000, s3: 10_000 };
const TICK_MS = 1000;
// Ticks in which the watch is behind and sends nothing. A slow location holds it up too, so this is long.
const STALL_TICKS = 60;
const UNCOMPARED_TICKS = 10;
const LOOK_OVER_TICKS = 60;
const BASE_RETRY_MS = 30_000;
const STEADY_MS = 30_000;
const MAX_BACKOFF_MS = 10_000;

export interface FollowOptions extends BackupOptions {
  flushEvery?: number;
  /** When the chain is due a new snapshot, after one from that time. */
  schedule(afterMs: number): number;
}

/** Runs work on a connection and a store that are opened for it. */
export type Afresh = <T>(work: (cluster: Cluster, store: Store) => Promise<T>) => Promise<T>;

interface Memory {
  token: string;
  leases: LeaseTtls;
  /** The chain that cannot go on. */
  brokenId?: string;
}

/** Runs until the signal aborts, and throws its reason. */
export async function followJournal(afresh: Afresh, options: FollowOptions): Promise<never> {
  const { signal } = options;
  const sparingly = rateLimited(options.log, 3, 60_000);
  const memory: Memory = { token: crypto.randomUUID(), leases: new LeaseTtls() };
  for (let failures = 0;; await sleep(backoffMs(failures++, Math.random(), MAX_BACKOFF_MS), signal)) {
    const startedAt = performance.now();
    await afresh((cluster, store) => followOnce(cluster, store, memory, options)).catch((error) => {
      signal.throwIfAborted();
      if (breaksChain(error)) {
        options.log.warn(`the journal has a gap, since ${messageOf(error)}; a new chain begins`);
      } else sparingly.warn(`the journal is interrupted, and will resume: ${messageOf(error)}`);
    });
    if (performance.now() - startedAt > STEADY_MS) failures = 0;
  }
}

function breaksChain(error: unknown): boolean {
  return error instanceof ChainBroken || error instanceof WatchOvertaken;
}

async function followOnce(cluster: Cluster, store: Store, memory: Memory, outer: FollowOptions): Promise<void> {
  using life = scope(outer.signal);
  const { signal } = life;
  const options = { ...outer, signal };
  const { view: { clusterId }, donor: { client } } = await findDonor(cluster, { ...options, allowStale: false });
  using journal = await store.within(JOURNAL_FOLDER, true);
  const us = { node: options.node, token: memory.token };
  const lease = await awaitWritersTurn(client, journal, us, { ...options, log: sayingOnce(options.log) });
  const tasks: Promise<unknown>[] = [];
  const run = (task: Promise<unknown>): void => void tasks.push(task.catch(life.abort));
  if (lease) {
    run(lease.keep(TICK_MS, signal).then(() => life.abort(new NotYet("unavailable", "its turn to write ran out"))));
  }
  let writer: ChainWriter | undefined;
  try {
    if (!journal.s3) await sweepScratch(journal.location, options.node);
    const { chain, end } = await resumeOrBegin(client, journal, clusterId, memory, options);
    memory.leases.forgetAnswers();
    writer = new ChainWriter(journal, chain.id, end, {
      ...options,
      leases: memory.leases,
      ttlOf: (id) => grantedTtl(client, id, signal),
    });
    const watch = { batches: 0 };
    run(writer.consume(feedFrom(client, end, signal), () => watch.batches++));
    run(keepFlushing(writer, options));
    run(keepPace(client, writer, { watch, compares: (end.mark ?? NO_MARK) !== NO_MARK }, signal));
    run(keepBases(cluster, journal, chain, options));
    await Promise.all(tasks);
  } catch (error) {
    life.abort(error);
    await Promise.all(tasks);
  }
  if (breaksChain(signal.reason)) memory.brokenId = writer?.chain ?? memory.brokenId;
  // What has come is worth most just when the cluster has gone.
  await writer?.flush().catch(() => {});
  // A member's failure is no reason to let go, but the location's may be this node's own.
  if (!(signal.reason instanceof EtcdError)) await lease?.revoke(TICK_MS);
  throw signal.reason;
}

async function currentRevision(client: EtcdClient, signal: AbortSignal): Promise<number> {
  return (await range(client, { key: HEALTH_KEY, countOnly: true }, { signal, requireLeader: true })).header.revision;
}

async function resumeOrBegin(
  client: EtcdClient,
  journal: Store,
  clusterId: string,
  { brokenId }: Memory,
  options: FollowOptions,
): Promise<{ chain: Chain; end: ChainEnd & { untilMs: number } }> {
  const chain = (await listChains(journal)).findLast((each) => each.clusterId === clusterId);
  const revision = await currentRevision(client, options.signal);
  const tail = chain?.segments.toSorted((a, b) => a.last - b.last || a.untilMs - b.untilMs).at(-1);
  if (chain && tail && chain.id !== brokenId) {
    const obstacle = await whyNotResume(journal, chain, tail, revision, options);
    if (!obstacle) return { chain, end: tail };
    options.log.warn(`a new chain begins, since ${obstacle}`);
  }
  const startedMs = Math.max(Date.now(), (chain?.startedMs ?? 0) + 1);
  return { chain: newChain(clusterId, startedMs), end: { last: revision, untilMs: 0 } };
}

async function whyNotResume(
  journal: Store,
  chain: Chain,
  tail: Segment,
  revision: number,
  { encryptTo = [], signal }: FollowOptions,
): Promise<string | undefined> {
  const base = chain.bases.at(-1)?.record;
  if (Math.max(tail.last, base?.revision ?? 0) > revision) return `the cluster has gone back to revision ${revision}`;
  const sameKeys = !base || String(base.encryptedTo?.toSorted() ?? []) === String(encryptTo.toSorted());
  if (!sameKeys || tail.encrypted !== encryptTo.length > 0) {
    return "--encrypt-to has changed; the older chain stays as it was written, until it is pruned";
  }
  using source = await journal.open(tail.name);
  const damage = await (source && checkSegment(source, tail, { signal }))?.catch((error) =>
    error instanceof Damage ? `${tail.name} is damaged` : Promise.reject(error)
  );
  return damage ?? spansOf(chain).map(describeMissing).find(Boolean);
}

/** Somebody may delete files while we write. */
async function requireFiles(journal: Store, { id }: Chain): Promise<void> {
  const spans = (await listChains(journal)).filter((chain) => chain.id === id).flatMap(spansOf);
  const missing = spans.length === 0 ? "its snapshots are gone" : spans.map(describeMissing).find(Boolean);
  if (missing) throw new ChainBroken(missing);
}

async function keepFlushing(writer: ChainWriter, { flushEvery, signal }: FollowOptions): Promise<never> {
  const everyMs = flushEvery ?? FLUSH_MS[writer.journal.s3 ? "s3" : "folder"];
  for (let dueAt = performance.now();; await writer.flush()) {
    dueAt = Math.max(dueAt + everyMs, performance.now());
    await sleep(dueAt - performance.now(), signal);
  }
}

/** A watch is silent on an idle cluster and on a frozen member alike, so this asks. */
async function keepPace(
  client: EtcdClient,
  writer: ChainWriter,
  { watch, compares }: { watch: { batches: number }; compares: boolean },
  signal: AbortSignal,
): Promise<never> {
  for (let [batches, quietTicks] = [0, 0];; batches = watch.batches) {
    await sleep(TICK_MS, signal);
    const askedMs = Date.now();
    const revision = await currentRevision(client, signal);
    const uncompared = compares && watch.batches === 0;
    const caughtUp = revision <= writer.reach.last;
    if (caughtUp && !uncompared) writer.completeAt(askedMs);
    quietTicks = watch.batches === batches && (uncompared || !caughtUp) ? quietTicks + 1 : 0;
    if (caughtUp && quietTicks > UNCOMPARED_TICKS) {
      throw new ChainBroken(`revision ${revision} can no longer be compared`);
    }
    if (quietTicks > STALL_TICKS) {
      throw new EtcdError("unavailable", client.endpoint, "timeout", "its watch sends nothing");
    }
  }
}

/** The watch has begun before the first snapshot, so no compaction can come between the two. */
async function keepBases(
  cluster: Cluster,
  journal: Store,
  chain: Chain,
  options: FollowOptions,
): Promise<never> {
  const { signal, log, keep } = options;
  let newestMs = chain.bases.at(-1)?.createdMs;
  const announce = (): void =>
    log.info(`journalling into ${journal.location.slice(0, -JOURNAL_FOLDER.length - 1)}`, { chain: chain.id });
  if (newestMs !== undefined) announce();
  for (let ticks = 1;; ticks++, await sleep(TICK_MS, signal)) {
    if (newestMs !== undefined && ticks % LOOK_OVER_TICKS === 0) await requireFiles(journal, chain);
    if (newestMs !== undefined && options.schedule(newestMs) > Date.now()) continue;
    try {
      const asBase = { ...options, base: chain.id, allowStale: false };
      const saved = await saveSnapshot(cluster, await findDonor(cluster, asBase), journal, asBase);
      const first = newestMs === undefined;
      newestMs = saved.createdMs;
      // A gap is the worst time to delete what came before it.
      if (first) announce();
      else if (keep !== undefined) await pruneJournal(journal, { ...options, keep, clusterId: chain.clusterId, saved });
    } catch (error) {
      signal.throwIfAborted();
      log.error(`the journal's snapshot failed: ${messageOf(error)}`);
      await sleep(newestMs === undefined ? 5 * TICK_MS : BASE_RETRY_MS, signal);
    }
  }
}
