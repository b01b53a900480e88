// Turns one watch over all keys into frames, and sees that it goes on from where the chain ends.
import type { Buffer } from "node:buffer";
import { createHash, type Hash } from "node:crypto";
import type { EtcdClient } from "../../etcd/client.ts";
import { prefixRange } from "../../etcd/kv.ts";
import { decodeKeyValue } from "../../etcd/paging/range-page.ts";
import { watchPieces } from "../../etcd/watch.ts";
import { revisionKey } from "../format/keys.ts";
import { changeFrame, NO_MARK } from "./segment.ts";

const MARK_DIGITS = 16;

/** The chain cannot go on, and another must begin. */
export class ChainBroken extends Error {}

export interface ChainEnd {
  last: number;
  /** Absent for a chain that begins here. */
  mark?: string;
}

/** A piece of the watch. Only a `whole` one surely ends a revision. */
export interface Batch extends Required<ChainEnd> {
  frames: Buffer[];
  /** `created`: by a new key, so the ID may have been granted anew. */
  leases: { id: string; created: boolean }[];
  whole: boolean;
}

/** It starts at the chain's last revision, since `--force-new-cluster` may have given that number to another change. */
export async function* feedFrom(client: EtcdClient, end: ChainEnd, signal: AbortSignal): AsyncGenerator<Batch> {
  let [revision, sub, compared] = [end.last, 0, end.mark === undefined];
  let hash: Hash | undefined;
  let inReply = false;
  const mark = (): string => hash?.copy().digest("hex").slice(0, MARK_DIGITS) ?? NO_MARK;
  const compare = (): void => {
    if (!compared && mark() !== end.mark) {
      throw new ChainBroken(`revision ${end.last} is no longer what was journalled`);
    }
    compared = true;
  };
  for await (const reply of watchPieces(client, prefixRange(""), end.last, signal)) {
    if (reply.events.length === 0 && !inReply) continue;
    inReply = !reply.whole;
    const [frames, leases]: [Buffer[], Batch["leases"]] = [[], []];
    const newest = reply.events.length > 0 && decodeKeyValue(reply.events.at(-1)!.message).modRevision;
    for (const { deleted, message } of reply.events) {
      const { modRevision, lease, version } = decodeKeyValue(message);
      if (modRevision !== revision) {
        compare();
        if (modRevision !== revision + 1) throw new ChainBroken(`etcd did not send revision ${revision + 1}`);
        [revision, sub, hash] = [modRevision, 0, undefined];
      }
      if (revision === newest || revision === end.last) (hash ??= createHash("sha256")).update(message);
      if (revision === end.last) continue;
      frames.push(changeFrame({ key: revisionKey(revision, sub++, deleted), value: message }));
      if (lease) leases.push({ id: lease, created: version === 1 });
    }
    if (reply.whole) compare();
    if (compared) yield { frames, leases, last: revision, mark: mark(), whole: reply.whole };
  }
}
