import { posix } from "node:path";
import { type ClusterView, membersUp } from "../cluster/view.ts";
import { isKind, messageOf, QuorateError } from "../core/errors.ts";
import { quote } from "../core/text.ts";
import { range } from "../etcd/kv.ts";
import type { TimeLeft } from "./examine.ts";

// The default of kube-apiserver's --etcd-healthcheck-timeout.
const APISERVER_PATIENCE_MS = 2000;

export interface HealthKey {
  key: string;
  readable: boolean;
  reason: string;
}

/** kube-apiserver's own check: a linearizable read of `/PREFIX/health`, which need not exist. */
export async function readHealthKey(view: ClusterView, prefix: string, time: TimeLeft): Promise<HealthKey> {
  const key = posix.join("/", prefix, "health");
  const [member] = membersUp(view);
  if (!member) return { key, readable: false, reason: "no member is up" };
  try {
    const timeoutMs = Math.max(1, Math.min(APISERVER_PATIENCE_MS, 0.9 * time.remainingMs));
    await range(member.client, { key }, { signal: time.signal, timeoutMs });
    return { key, readable: true, reason: "it was read through quorum" };
  } catch (cause) {
    time.signal.throwIfAborted();
    if (!isKind(cause, "denied")) return { key, readable: false, reason: messageOf(cause) };
    throw new QuorateError("denied", `cannot read the health key ${quote(key)}: ${messageOf(cause)}`, { cause });
  }
}
