// Turns one watch over all keys into frames, and sees that it goes on from where the chain ends.
import { Buffer } from "node:buffer";
import { createHash, type Hash } from "node:crypto";
import protobuf from "protobufjs/light.js";
import type { EtcdClient } from "../../etcd/client.ts";
import { EtcdError } from "../../etcd/errors.ts";
import { prefixRange, wireRange } from "../../etcd/kv.ts";
import { decodeKeyValue } from "../../etcd/paging/range-page.ts";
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

/** One reply of the watch. etcd sends a large one in fragments, and only the last of them ends a revision. */
export interface Batch extends Required<ChainEnd> {
  frames: Buffer[];
  leaseIds: string[];
  whole: boolean;
}

/** It starts at the chain's last revision, since `--force-new-cluster` may have given that number to another change. */
export async function* feedFrom(client: EtcdClient, end: ChainEnd, signal: AbortSignal): AsyncGenerator<Batch> {
  const request = { create_request: { ...wireRange(prefixRange("")), start_revision: end.last, fragment: true } };
  let [revision, sub, compared] = [end.last, 0, end.mark === undefined];
  let hash: Hash | undefined;
  const mark = (): string => hash?.copy().digest("hex").slice(0, MARK_DIGITS) ?? NO_MARK;
  const compare = (): void => {
    if (!compared && mark() !== end.mark) {
      throw new ChainBroken(`revision ${end.last} is no longer what was journalled`);
    }
    compared = true;
  };
  for await (const bytes of client.streamBytes("Watch", "Watch", request, { signal, requireLeader: true })) {
    const reply = decodeReply(bytes);
    if (reply.compacted) {
      throw new ChainBroken(`the changes after revision ${revision} were compacted before they were read`);
    }
    if (reply.reason !== undefined) {
      throw new EtcdError("failed", client.endpoint, "status", `the watch was refused: ${reply.reason}`);
    }
    if (reply.events.length === 0) continue;
    const [frames, leaseIds]: [Buffer[], string[]] = [[], []];
    const newest = decodeKeyValue(reply.events.at(-1)!.message).modRevision;
    for (const { deleted, message } of reply.events) {
      const { modRevision, lease } = decodeKeyValue(message);
      if (modRevision !== revision) {
        compare();
        if (modRevision !== revision + 1) throw new ChainBroken(`etcd did not send revision ${revision + 1}`);
        [revision, sub, hash] = [modRevision, 0, undefined];
      }
      if (revision === newest || revision === end.last) (hash ??= createHash("sha256")).update(message);
      if (revision === end.last) continue;
      frames.push(changeFrame({ key: revisionKey(revision, sub++, deleted), value: message }));
      if (lease) leaseIds.push(lease);
    }
    if (!reply.fragment) compare();
    if (compared) yield { frames, leaseIds, last: revision, mark: mark(), whole: !reply.fragment };
  }
  throw new EtcdError("unavailable", client.endpoint, "lost", "the member ended the watch");
}

interface Reply {
  /** Each has etcd's KeyValue message as it came, which is how it is stored. */
  events: { deleted: boolean; message: Buffer }[];
  fragment: boolean;
  compacted: boolean;
  /** Why it was cancelled. */
  reason?: string;
}

function decodeReply(bytes: Buffer): Reply {
  const reader = protobuf.Reader.create(bytes);
  const reply: Reply = { events: [], fragment: false, compacted: false };
  while (reader.pos < reader.len) {
    const tag = reader.uint32();
    if (tag === 0x20) reply.reason = reader.bool() ? "no reason was given" : undefined;
    else if (tag === 0x28) reply.compacted = String(reader.int64()) !== "0";
    else if (tag === 0x32) reply.reason = reader.string();
    else if (tag === 0x38) reply.fragment = reader.bool();
    else if (tag === 0x5a) reply.events.push(decodeEvent(reader, reader.uint32() + reader.pos));
    else reader.skipType(tag & 7);
  }
  return reply;
}

function decodeEvent(reader: protobuf.Reader, end: number): Reply["events"][number] {
  let [deleted, message]: [boolean, Buffer | undefined] = [false, undefined];
  while (reader.pos < end) {
    const tag = reader.uint32();
    if (tag === 0x08) deleted = reader.bool();
    else if (tag === 0x12) message = reader.bytes() as Buffer;
    else reader.skipType(tag & 7);
  }
  return { deleted, message: message ?? Buffer.alloc(0) };
}
