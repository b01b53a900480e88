// Compares a snapshot with what another member holds. A checksum cannot show that its donor's data was damaged already.
// It reads the keys, since a member applies no write while it makes one of etcd's hashes.
import { Buffer } from "node:buffer";
import { crc32 } from "node:zlib";
import { type ClusterView, membersUp } from "../../cluster/view.ts";
import { QuorateError } from "../../core/errors.ts";
import { KeyTable } from "../../core/key-table.ts";
import { memberLabel } from "../../core/member.ts";
import { plural } from "../../core/text.ts";
import type { EtcdClient } from "../../etcd/client.ts";
import { type KeyValue, prefixRange, type RangeRequest } from "../../etcd/kv.ts";
import { pagesOf } from "../../etcd/paging/pages.ts";
import { type RangePage, rangePage } from "../../etcd/paging/range-page.ts";
import type { Reporting } from "../../sys/log.ts";
import type { KeyChange } from "../format/keys.ts";

const PAGE_MS = 15_000;
const SPREAD = 0x9e3779b1;
const LARGE_VALUE_BYTES = 32_000;
const BETWEEN_CUTS_BYTES = 16e6;

/** The snapshot's keys are not those of any other member. */
export class Disowned extends QuorateError {}
/** No member could be read to the end, as when a compaction has passed the snapshot's revision. */
export class Uncompared extends QuorateError {}

/** The sum of the fingerprints of the keys that exist after a snapshot's changes. */
export class KeysDigest {
  sum = 0;
  readonly #latest = new KeyTable();
  readonly #largeBytes = new Map<string, number>();

  /** Oldest first. */
  apply(change: KeyChange): void {
    const print = change.deleted ? 0 : fingerprintOf(change);
    this.sum = (this.sum + print - this.#latest.replace(change.key, print, change.deleted).liveBytes) >>> 0;
    if (change.value.length > LARGE_VALUE_BYTES) {
      this.#largeBytes.set(change.key.toString("latin1"), change.value.length);
    }
  }

  /** Keys that part the large values. A page sized for the small ones before them could cost etcd gigabytes. */
  cuts(): Buffer[] {
    const cuts: Buffer[] = [];
    let bytes = 0;
    for (const key of [...this.#largeBytes.keys()].sort()) {
      if (bytes >= BETWEEN_CUTS_BYTES) {
        cuts.push(Buffer.from(key, "latin1"));
        bytes = 0;
      }
      bytes += this.#largeBytes.get(key)!;
    }
    return cuts;
  }
}

function fingerprintOf({ key, value, createRevision, modRevision, version, lease }: KeyValue): number {
  const numbers = Math.imul(Math.imul(modRevision, SPREAD) ^ createRevision, SPREAD) ^ version;
  const head = crc32(key, numbers >>> 0);
  return crc32(value, lease === undefined || lease === "0" ? head : crc32(lease, head));
}

interface Evidence {
  view: ClusterView;
  donorId: string;
  revision: number;
  digest: KeysDigest;
}

/** One voter that agrees is enough, since two are not damaged alike. With no other voter up, it passes. */
export async function requireWitness(
  { view, donorId, revision, digest }: Evidence,
  reporting: Reporting,
): Promise<void> {
  const { log, signal } = reporting;
  const witnesses = membersUp(view).filter(({ id, learner, direct }) => id !== donorId && !learner && direct)
    .sort((a, b) => +(a.id === view.leaderId) - +(b.id === view.leaderId));
  const cuts = digest.cuts();
  const differing: string[] = [];
  let failure: QuorateError | undefined;
  for (const witness of witnesses) {
    try {
      if (await sumAt(witness.client, revision, cuts, reporting) === digest.sum) {
        if (differing.length > 0) log.warn(`the data of ${differing.join(", ")} differs; run "quorate doctor --hash"`);
        return;
      }
      differing.push(memberLabel(witness));
    } catch (error) {
      signal.throwIfAborted();
      if (!(error instanceof QuorateError)) throw error;
      failure = error;
    }
  }
  if (differing.length > 0) {
    throw new Disowned("failed", `at revision ${revision} its keys differ from those of ${differing.join(", ")}`);
  }
  if (failure) {
    throw new Uncompared("failed", `it could not be compared with another member (${failure.message})`, {
      cause: failure.cause,
    });
  }
}

async function sumAt(
  client: EtcdClient,
  revision: number,
  cuts: Buffer[],
  { signal, progress }: Reporting,
): Promise<number> {
  const fetch = (request: RangeRequest): Promise<RangePage> =>
    rangePage(client, request, { signal, timeoutMs: PAGE_MS, requireLeader: true });
  let [sum, seen] = [0, 0];
  for await (const { kvs } of pagesOf(fetch, { ...prefixRange(Buffer.alloc(0)), revision, cuts })) {
    for (const kv of kvs) sum = (sum + fingerprintOf(kv)) >>> 0;
    progress.show(`compared ${plural(seen += kvs.length, "key")} with another member`);
  }
  return sum;
}
