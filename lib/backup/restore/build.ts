// Makes an ordinary snapshot of a moment. It has no history, which after hours of a journal could be over etcd's quota.
import { Buffer } from "node:buffer";
import protobuf from "protobufjs/light.js";
import { type Pair, writeBolt } from "../format/bolt-writer.ts";
import { changeIn, mainRevision, revisionKey } from "../format/keys.ts";
import { sha256OfSource } from "../format/source.ts";
import type { Past } from "../past.ts";
import type { Scratch } from "../store/scratch.ts";

/** For a lease that had ended before its TTL could be asked. */
const UNKNOWN_TTL_SECONDS = 60;
const COMPACTION_MARKS = ["finishedCompactRev", "scheduledCompactRev"];

/** The same moment gives the same bytes. It finishes `target`, and gives etcd's SHA-256. */
export async function buildSnapshot(past: Past, target: Scratch): Promise<string> {
  const { reader, revision, options: { signal, progress } } = past;
  const leaseIds = new Set<string>();
  async function* keys(): AsyncGenerator<Pair[]> {
    // etcd's compaction keeps the last revision's deletions too, and its restore tool goes by them.
    for await (const changes of past.current(Buffer.alloc(0), ({ key }) => mainRevision(key) === revision)) {
      for (const change of changes) leaseIds.add(changeIn(change).lease ?? "0");
      if (changes.length > 0) progress.show(`building revision ${mainRevision(changes[0].key)} of ${revision}`);
      yield changes;
    }
  }
  const marks = COMPACTION_MARKS.map((name) => ({ key: Buffer.from(name), value: revisionKey(revision, 0, false) }));
  const meta = [
    ...(await reader.entries("meta")).filter(({ key }) => !COMPACTION_MARKS.includes(key.toString())),
    ...marks,
  ];
  // The leases are written after the keys that name them.
  const buckets = new Map<string, AsyncIterable<Pair[]> | Pair[][]>([
    ["key", keys()],
    ["lease", leasesOf(past, leaseIds)],
    ["meta", [meta.sort(byKey)]],
  ]);
  for (const name of reader.buckets.keys()) if (!buckets.has(name)) buckets.set(name, reader.leaves(name));
  await writeBolt(target, buckets);
  const digest = await sha256OfSource(await target.finish(), signal);
  await target.append(digest);
  await target.finish();
  return digest.toString("hex");
}

function byKey(a: Pair, b: Pair): number {
  return a.key.compare(b.key);
}

async function* leasesOf({ reader, reached }: Past, ids: Set<string>): AsyncGenerator<Pair[]> {
  const leases: Pair[] = [];
  ids.delete("0");
  for await (const leaf of reader.leaves("lease")) {
    leases.push(...leaf.filter(({ key }) => key.length === 8 && ids.delete(String(key.readBigInt64BE()))));
  }
  for (const id of ids) {
    const key = Buffer.allocUnsafe(8);
    key.writeBigInt64BE(BigInt(id));
    // etcd's Lease message: the ID, and the TTL.
    const message = protobuf.Writer.create().uint32(0x08).int64({
      high: key.readInt32BE(0),
      low: key.readInt32BE(4),
      unsigned: false,
    });
    leases.push({
      key,
      value: Buffer.from(message.uint32(0x10).int64(reached.leases.get(id) ?? UNKNOWN_TTL_SECONDS).finish()),
    });
  }
  yield leases.sort(byKey);
}
