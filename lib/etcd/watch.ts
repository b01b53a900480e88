import type { IWatchResponse } from "etcd3/lib/rpc.js";
import type { EtcdClient } from "./client.ts";
import { EtcdError } from "./errors.ts";
import { type KeyRange, type KeyValue, range, toKeyValue, wireRange } from "./kv.ts";

/**
 * Yields all the keys in a small range: as they are now, and again after each change.
 * It ends only by throwing; call it again, on any member, to go on. Keys must be text.
 */
export async function* followKeys(client: EtcdClient, keys: KeyRange, signal: AbortSignal): AsyncGenerator<KeyValue[]> {
  const call = { signal, requireLeader: true };
  const { header, kvs } = await range(client, keys, call);
  const current = new Map(kvs.map((kv) => [kv.key.toString(), kv]));
  yield kvs;
  const request = { create_request: { ...wireRange(keys), start_revision: header.revision + 1 } };
  let why = "the member ended it";
  for await (const reply of client.stream<IWatchResponse>("Watch", "Watch", request, call)) {
    if (reply.canceled) {
      why = reply.cancel_reason || "its revision was compacted";
      break;
    }
    for (const event of reply.events) {
      const kv = toKeyValue(event.kv);
      if (event.type === "Delete") current.delete(kv.key.toString());
      else current.set(kv.key.toString(), kv);
    }
    if (reply.events.length > 0) yield [...current.values()];
  }
  throw new EtcdError("unavailable", client.endpoint, "lost", `a watch stopped: ${why}`);
}
