import type { IWatchResponse } from "etcd3/lib/rpc.js";
import { QuorateError } from "../core/errors.ts";
import type { EtcdClient } from "./client.ts";
import { EtcdError, statusError } from "./errors.ts";
import { type KeyRange, type KeyValue, toKeyValue, wireRange } from "./kv.ts";

// Under a quiet prefix, a watch would otherwise resume from long ago, and etcd holds up writes while it reads that.
const PROGRESS_EVERY_MS = 1000;

/** The revisions that a watch was to go on from are gone. */
export class WatchOvertaken extends QuorateError {}

/**
 * Yields each batch of puts and deletions after revision `after`, or from now on, with the revision that it reaches.
 * The first batch is empty, and says that the watch has begun. A deletion has no value. It ends only by throwing.
 */
export async function* watchWrites(
  client: EtcdClient,
  keys: KeyRange,
  after: number | undefined,
  signal: AbortSignal,
): AsyncGenerator<{ revision: number; kvs: KeyValue[] }> {
  const request = { create_request: { ...wireRange(keys), start_revision: after === undefined ? 0 : after + 1 } };
  const call = { signal, requireLeader: true, progressEveryMs: PROGRESS_EVERY_MS };
  let why = "the member ended it";
  for await (const reply of client.stream<IWatchResponse>("Watch", "Watch", request, call)) {
    if (Number(reply.compact_revision) > 0) {
      throw new WatchOvertaken("unavailable", "the watch fell behind a compaction");
    }
    if (reply.canceled) {
      why = reply.cancel_reason || why;
      // etcd refuses a watch in a reply, and not with a status.
      const refusal = statusError(client.endpoint, 7, why.replace(/^rpc error: .*? desc = /, ""));
      if (refusal.kind === "denied") throw refusal;
      break;
    }
    const kvs = reply.events.map(({ kv }) => toKeyValue(kv));
    const reached = kvs.at(-1)?.modRevision ?? (reply.created ? after : undefined) ??
      Number(reply.header?.revision ?? 0);
    yield { revision: after = Math.max(after ?? 0, reached), kvs };
  }
  throw new EtcdError("unavailable", client.endpoint, "lost", `a watch stopped: ${why}`);
}
