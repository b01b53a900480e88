// Makes an ordinary snapshot of a moment. It has no history, which after hours of a journal could be over etcd's quota.
import { Buffer } from "node:buffer";
import { decimalId } from "../../core/member.ts";
import { plural } from "../../core/text.ts";
import type { BoltReader } from "../format/bolt.ts";
import { type BoltTarget, type Pair, writeBolt } from "../format/bolt-writer.ts";
import { alarmIn } from "../format/contents.ts";
import { changeIn, mainRevision, revisionKey } from "../format/keys.ts";
import type { RecordedMember } from "../format/record.ts";
import { sha256OfSource } from "../format/source.ts";
import type { Past } from "../past.ts";
import type { Scratch } from "../store/scratch.ts";
import { GUESSED_TTL_SECONDS, type GuessedLeases, MomentLeases } from "./moment-leases.ts";

const [FINISHED_MARK, SCHEDULED_MARK] = ["finishedCompactRev", "scheduledCompactRev"];

export interface Built {
  /** etcd's own. */
  sha256: string;
  guessedLeases: GuessedLeases;
}

/** The same moment gives the same bytes. It finishes `target`. `past` was opened for a restore. */
export async function buildSnapshot(past: Past, target: Scratch): Promise<Built> {
  const guessedLeases = await buildDatabase(past, target);
  return { sha256: await appendChecksum(target, past.options.signal), guessedLeases };
}

/** Does all that a build does, and keeps nothing. */
export function rehearseBuild(past: Past): Promise<GuessedLeases> {
  const nowhere = {
    size: 0,
    append: (bytes: Uint8Array) => Promise.resolve(void (nowhere.size += bytes.length)),
    overwrite: () => Promise.resolve(),
  };
  return buildDatabase(past, nowhere);
}

async function buildDatabase(past: Past, target: BoltTarget): Promise<GuessedLeases> {
  const { reader, revision, options: { progress, log } } = past;
  const leases = new MomentLeases(past);
  const atRevision = revisionKey(revision, 0, false);
  async function* keys(): AsyncGenerator<Pair[]> {
    let last = 1;
    // etcd's compaction keeps the last revision's deletions too, and its restore tool goes by the last entry.
    for await (const changes of past.current(Buffer.alloc(0), ({ key }) => mainRevision(key) === revision)) {
      if (changes.length === 0) continue;
      for (const change of changes) leases.add(changeIn(change));
      last = mainRevision(changes.at(-1)!.key);
      progress.show(`building revision ${last} of ${revision}`);
      yield changes;
    }
    // As that tool leaves it, since the revision changed no key.
    if (last < revision) yield [{ key: atRevision, value: Buffer.alloc(0) }];
  }
  async function* leaseEntries(): AsyncGenerator<Pair[]> {
    yield await leases.entries();
  }
  // The leases are written after the keys that name them.
  const buckets = new Map<string, AsyncIterable<Pair[]> | Pair[][]>([
    ["key", keys()],
    ["lease", leaseEntries()],
    ["meta", [await metaWith(reader, [FINISHED_MARK, SCHEDULED_MARK], atRevision)]],
    // The history that raised NOSPACE is gone, and etcd raises it again if the rest does not fit.
    ["alarm", [(await reader.entries("alarm")).filter((entry) => alarmIn(entry) !== "NOSPACE")]],
  ]);
  for (const [name, entries] of Object.entries(past.users?.users ?? {})) buckets.set(name, [entries]);
  if (past.members) buckets.set("members", [past.members.map(memberEntry).sort(byKey)]);
  for (const name of reader.buckets.keys()) if (!buckets.has(name)) buckets.set(name, reader.leaves(name));
  await writeBolt(target, buckets);
  const { ended, unknown } = leases.guessed;
  if (ended.length > 0) {
    log.warn(
      `${
        plural(ended.length, "lease")
      } ended before the journal learned the TTL, which is now ${GUESSED_TTL_SECONDS.ended} s`,
    );
  }
  if (unknown.length > 0) {
    log.warn(
      `the journal never learned the TTL of ${
        plural(unknown.length, "lease")
      }, which is now ${GUESSED_TTL_SECONDS.unknown} s`,
    );
  }
  return leases.guessed;
}

function byKey(a: Pair, b: Pair): number {
  return a.key.compare(b.key);
}

function memberEntry({ id, name, peerUrls, clientUrls, learner }: RecordedMember): Pair {
  const rest = JSON.stringify({ peerURLs: peerUrls, isLearner: learner, name, clientURLs: clientUrls });
  // The ID is a number of 64 bits, which JSON.stringify cannot write.
  return { key: Buffer.from(id), value: Buffer.from(`{"id":${decimalId(id)},${rest.slice(1)}`) };
}

/** What `--bump-revision` and `--mark-compacted` do, for a restore tool that lacks them. It finishes `target`. */
export async function copyWithBump(
  reader: BoltReader,
  revision: number,
  target: Scratch,
  signal: AbortSignal,
): Promise<void> {
  const atRevision = revisionKey(revision, 0, false);
  async function* keys(): AsyncGenerator<Pair[]> {
    yield* reader.leaves("key");
    yield [{ key: atRevision, value: Buffer.alloc(0) }];
  }
  const buckets = new Map<string, AsyncIterable<Pair[]> | Pair[][]>(
    reader.buckets.keys().map((name) => [name, reader.leaves(name)]),
  );
  await writeBolt(
    target,
    buckets.set("key", keys()).set("meta", [await metaWith(reader, [SCHEDULED_MARK], atRevision)]),
  );
  await appendChecksum(target, signal);
}

async function appendChecksum(target: Scratch, signal: AbortSignal): Promise<string> {
  const digest = await sha256OfSource(await target.finish(), signal);
  await target.append(digest);
  await target.finish();
  return digest.toString("hex");
}

async function metaWith(reader: BoltReader, marks: string[], value: Buffer): Promise<Pair[]> {
  const others = (await reader.entries("meta")).filter(({ key }) => !marks.includes(key.toString()));
  return [...others, ...marks.map((name) => ({ key: Buffer.from(name), value }))].sort(byKey);
}
