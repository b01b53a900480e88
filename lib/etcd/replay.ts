// One key's past changes, from a watch that ends once it has caught up.
import type { Buffer } from "node:buffer";
import type { IWatchResponse } from "etcd3/lib/rpc.js";
import { isAtLeast } from "../core/etcd-version.ts";
import type { EtcdClient } from "./client.ts";
import { EtcdError } from "./errors.ts";
import { type KeyValue, toKeyValue } from "./kv.ts";
import { getStatus } from "./status.ts";

const PROGRESS_EVERY_MS = 50;
// etcd serves a watch that is behind every 100 ms, so this many reports with no change among them leave it ample time.
const UNORDERED_REPORTS = 30;

export type KeyReplayStep = { change: KeyValue & { deleted: boolean } } | { compactedAt: number };

/** Older releases report a watch's progress at once, ahead of the changes that it still has to send. */
function ordersProgress(version: string): boolean {
  return isAtLeast(version, isAtLeast(version, "3.5") ? "3.5.13" : "3.4.31");
}

/** Yields the changes from revision `from` to `to`, oldest first. If `from` is compacted, it says so and ends. */
export async function* replayKey(
  client: EtcdClient,
  { key, from, to }: { key: Buffer; from: number; to: number },
  signal: AbortSignal,
): AsyncGenerator<KeyReplayStep> {
  // Not every user may ask for the version.
  const status = await getStatus(client, { signal }).catch(() => undefined);
  const reportsNeeded = status && ordersProgress(status.version) ? 1 : UNORDERED_REPORTS;
  const request = { create_request: { key, start_revision: from } };
  const call = { signal, requireLeader: true, progressEveryMs: PROGRESS_EVERY_MS };
  let reports = 0;
  let why = "the member ended it";
  for await (const reply of client.stream<IWatchResponse>("Watch", "Watch", request, call)) {
    if (Number(reply.compact_revision) > 0) return yield { compactedAt: Number(reply.compact_revision) };
    if (reply.canceled) {
      why = reply.cancel_reason || why;
      break;
    }
    for (const event of reply.events) {
      const change = { ...toKeyValue(event.kv), deleted: event.type === "Delete" };
      if (change.modRevision <= to) yield { change };
      if (change.modRevision >= to) return;
      reports = 0;
    }
    const caughtUp = !reply.created && reply.events.length === 0 && Number(reply.header.revision) >= to;
    if (caughtUp && ++reports >= reportsNeeded) return;
  }
  throw new EtcdError("unavailable", client.endpoint, "lost", `a watch stopped: ${why}`);
}
