// Compares a snapshot with what another member holds. A checksum cannot show that its donor's data was damaged already.
// It reads the keys, since a member applies no write while it makes one of etcd's hashes.
import { Buffer } from "node:buffer";
import { crc32 } from "node:zlib";
import { type ClusterView, membersUp } from "../../cluster/view.ts";
import { messageOf, QuorateError } from "../../core/errors.ts";
import { memberLabel } from "../../core/member.ts";
import type { EtcdClient } from "../../etcd/client.ts";
import { type KeyValue, prefixRange, type RangeRequest } from "../../etcd/kv.ts";
import { pagesOf } from "../../etcd/paging/pages.ts";
import { type RangePage, rangePage } from "../../etcd/paging/range-page.ts";
import type { Reporting } from "../../sys/log.ts";

const PAGE_MS = 15_000;
const EVERY_KEY = prefixRange(Buffer.alloc(0));
const SPREAD = 0x9e3779b1;

/** The snapshot's keys are not those of any other member. */
export class Disowned extends QuorateError {}

/** 32 bits for each change in a snapshot. */
export class Fingerprints {
  #prints = new Uint32Array(1024);
  #count = 0;
  #sorted = false;

  add(kv: KeyValue): void {
    if (this.#count === this.#prints.length) {
      this.#prints = new Uint32Array(this.#prints.buffer.transfer(2 * this.#prints.byteLength));
    }
    this.#prints[this.#count++] = fingerprintOf(kv);
    this.#sorted = false;
  }

  has(kv: KeyValue): boolean {
    if (!this.#sorted) this.#prints.subarray(0, this.#count).sort();
    this.#sorted = true;
    const wanted = fingerprintOf(kv);
    for (let [low, high] = [0, this.#count]; low < high;) {
      const middle = (low + high) >>> 1;
      if (this.#prints[middle] === wanted) return true;
      if (this.#prints[middle] < wanted) low = middle + 1;
      else high = middle;
    }
    return false;
  }
}

function fingerprintOf({ key, value, createRevision, modRevision, version, lease }: KeyValue): number {
  const numbers = Math.imul(Math.imul(modRevision, SPREAD) ^ createRevision, SPREAD) ^ version;
  const head = crc32(key, numbers >>> 0);
  return crc32(value, lease === undefined || lease === "0" ? head : crc32(lease, head));
}

export interface Testimony {
  view: ClusterView;
  donor: { id: string; client: EtcdClient };
  revision: number;
  prints: Fingerprints;
}

/** One voter that agrees is enough, since two are not damaged alike. Where none can be asked, it only warns. */
export async function requireWitness(testimony: Testimony, reporting: Reporting): Promise<void> {
  const { view, donor, revision } = testimony;
  const { log, signal } = reporting;
  const witnesses = membersUp(view).filter(({ id, learner, direct }) => id !== donor.id && !learner && direct)
    .sort((a, b) => +(a.id === view.leaderId) - +(b.id === view.leaderId));
  const differing: string[] = [];
  let failure: string | undefined;
  for (const witness of witnesses) {
    try {
      if (await agrees(witness.client, testimony, reporting)) {
        if (differing.length > 0) log.warn(`the data of ${differing.join(", ")} differs; run "quorate doctor"`);
        return;
      }
      differing.push(memberLabel(witness));
    } catch (error) {
      signal.throwIfAborted();
      if (!(error instanceof QuorateError)) throw error;
      failure = messageOf(error);
    }
  }
  if (differing.length > 0) {
    const difference = `at revision ${revision} its keys differ from those of ${differing.join(", ")}`;
    throw new Disowned("failed", `${difference}, so one of them is damaged; run "quorate doctor"`);
  }
  if (failure) log.warn(`the snapshot could not be compared with another member: ${failure}`);
}

/** The snapshot has each of the witness's keys, and its donor has no more than those. */
async function agrees(
  witness: EtcdClient,
  { donor, revision, prints }: Testimony,
  { signal, progress }: Reporting,
): Promise<boolean> {
  const call = { signal, timeoutMs: PAGE_MS, requireLeader: true };
  const { count } = await rangePage(donor.client, { ...EVERY_KEY, revision, countOnly: true }, call);
  const fetch = (request: RangeRequest): Promise<RangePage> => rangePage(witness, request, call);
  let seen = 0;
  for await (const { kvs } of pagesOf(fetch, { ...EVERY_KEY, revision })) {
    if (!kvs.every((kv) => prints.has(kv))) return false;
    progress.show(`comparing ${seen += kvs.length} of ${count} keys with another member`, seen / count);
  }
  return seen === count;
}
