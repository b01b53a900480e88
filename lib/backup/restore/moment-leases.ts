// Finds the TTL of each lease that the keys of a moment have.
import { Buffer } from "node:buffer";
import protobuf from "protobufjs/light.js";
import type { KeyValue } from "../../etcd/kv.ts";
import type { Pair } from "../format/bolt-writer.ts";
import { changedKey } from "../format/keys.ts";
import { FRAME_KIND, leaseIn, pairIn } from "../journal/segment.ts";
import type { Past } from "../past.ts";

/** For a lease whose TTL was never learned: if it is known to have ended soon after, and if not. */
export const GUESSED_TTL_SECONDS = { ended: 60, unknown: 3600 };

export type GuessedLeases = Record<keyof typeof GUESSED_TTL_SECONDS, string[]>;

/** An ID can be granted again with another TTL. So an answer counts if one of the lease's present keys existed by then. */
export class MomentLeases {
  readonly guessed: GuessedLeases = { ended: [], unknown: [] };
  /** By ID: the revision at which its oldest key was created. */
  readonly #since = new Map<string, number>();
  /** The keys that are newer than any answer, in Latin-1, with their lease. */
  readonly #keys = new Map<string, string>();

  constructor(readonly past: Past) {}

  /** For each key of the moment. */
  add({ key, lease, createRevision }: KeyValue): void {
    if (lease === undefined) return;
    this.#since.set(lease, Math.min(createRevision, this.#since.get(lease) ?? Infinity));
    const answeredAt = this.past.replay?.facts.leases.get(lease)?.revision ?? this.past.base.snapshot.contents.revision;
    if (createRevision > answeredAt) this.#keys.set(key.toString("latin1"), lease);
  }

  /** The entries of etcd's `lease` bucket. A lease with no key is left out: no watch shows its end. */
  async entries(): Promise<Pair[]> {
    const { reader, replay, base: { snapshot: { contents: { revision } } } } = this.past;
    const answers = new Map<string, { revision: number; value: Buffer }>();
    for await (const leaf of reader.leaves("lease")) {
      for (const { key, value } of leaf) {
        const id = key.length === 8 ? String(key.readBigInt64BE()) : "";
        if (this.#since.has(id)) answers.set(id, { revision, value: Buffer.from(value) });
      }
    }
    const open = new Set<string>();
    for (const [id, since] of this.#since) {
      const told = replay?.facts.leases.get(id);
      if (told) answers.set(id, { revision: told.revision, value: leaseMessage(id, told.seconds) });
      if (!(answers.get(id)?.revision! >= since)) open.add(id);
    }
    const { later, ended } = await this.#readOn(open);
    return [...this.#since.keys()].map((id) => {
      const value = later.has(id) ? leaseMessage(id, later.get(id)!) : answers.get(id)?.value;
      if (value) return { key: leaseKey(id), value };
      const guess = ended.has(id) ? "ended" : "unknown";
      this.guessed[guess].push(id);
      return { key: leaseKey(id), value: leaseMessage(id, GUESSED_TTL_SECONDS[guess]) };
    }).sort((a, b) => a.key.compare(b.key));
  }

  /** The writer asks after the change, so the answer may be in any later segment. */
  async #readOn(open: Set<string>): Promise<{ later: Map<string, number>; ended: Set<string> }> {
    const [later, ended] = [new Map<string, number>(), new Set<string>()];
    const wanted = (frame: Buffer): boolean =>
      frame[0] === FRAME_KIND.delete
        ? this.#keys.has(changedKey(pairIn(frame)))
        : (frame[0] === FRAME_KIND.lease || frame[0] === FRAME_KIND.leaseEnded) && open.has(leaseIn(frame)[0]);
    const hadKeys = new Set(this.#keys.values());
    for await (const frames of open.size > 0 ? this.past.replay?.later(wanted) ?? [] : []) {
      for (const frame of frames) {
        if (frame[0] === FRAME_KIND.delete) this.#keys.delete(changedKey(pairIn(frame)));
        else if (!open.delete(leaseIn(frame)[0])) continue;
        else if (frame[0] === FRAME_KIND.lease) later.set(...leaseIn(frame));
        else ended.add(leaseIn(frame)[0]);
      }
      if (open.size === 0) break;
    }
    // With all of its keys deleted, it has ended as far as any key is concerned.
    return { later, ended: ended.union(hadKeys.difference(new Set(this.#keys.values()))) };
  }
}

function leaseKey(id: string): Buffer {
  const key = Buffer.allocUnsafe(8);
  key.writeBigInt64BE(BigInt(id));
  return key;
}

/** etcd's Lease message: the ID, and the TTL. */
function leaseMessage(id: string, seconds: number): Buffer {
  const key = leaseKey(id);
  const long = { high: key.readInt32BE(0), low: key.readInt32BE(4), unsigned: false };
  return Buffer.from(protobuf.Writer.create().uint32(0x08).int64(long).uint32(0x10).int64(seconds).finish());
}
