// The clients. They go through the proxies, and are etcd's own, with its retries.
import { messageOf } from "../../lib/core/errors.ts";
import { rest } from "../../lib/sys/time.ts";
import { type Answer, base64, EtcdClient, type KeyValue } from "../../tests/rig/client.ts";
import type { Watcher } from "./history.ts";
import type { Random } from "./schedule.ts";
import type { Stage, StagedProxy } from "./stage.ts";

export const PREFIX = "/chaos/";
const KEYS = 4;
// Shorter than many faults, so that some writes time out and still take effect.
const TIMEOUT_MS = 2000;

/** Makes one call and records who answered it. Undefined means that it failed. */
async function ask<T extends Answer & { learner?: boolean }>(
  stage: Stage,
  { name: proxy }: StagedProxy,
  call: () => Promise<T>,
): Promise<T | undefined> {
  const start = stage.now();
  const { contacts } = stage.history;
  try {
    const reply = await call();
    const { clusterId, memberId, learner } = reply;
    contacts.push({ proxy, start, end: stage.now(), clusterId, memberId, learner });
    return reply;
  } catch (error) {
    if (messageOf(error).includes("for learner")) contacts.push({ proxy, start, end: stage.now(), learner: true });
    return undefined;
  }
}

/** Reads and writes a few shared keys over one long-lived channel. */
export async function readAndWrite(
  stage: Stage,
  proxy: StagedProxy,
  { name, random, signal }: { name: string; random: Random; signal: AbortSignal },
): Promise<void> {
  using client = new EtcdClient(proxy.process.url, stage.cluster.tls);
  const { operations } = stage.history;
  const call = <T extends Answer>(op: string, request: object): Promise<T | undefined> =>
    ask(stage, proxy, () => client.ask<T>(op, request, TIMEOUT_MS));
  let lastWritten = 0;
  for (let sequence = 0; await rest(random(200), signal); sequence++) {
    const key = PREFIX + random(KEYS);
    const start = stage.now();
    if (random(5) < 2) {
      const value = `${name}.${sequence}`;
      const reply = await call("put", { key, value: base64(value) });
      if (reply) lastWritten = reply.revision;
      const outcome = reply ? { revision: lastWritten } : { unknown: true };
      operations.push({ kind: "write", key, value, start, end: stage.now(), ...outcome });
    } else {
      const revision = stage.planted.includes("stale-reads") ? lastWritten : 0;
      const reply = await call<Answer & { kvs: KeyValue[] }>("get", { key, revision });
      const value = reply?.kvs[0]?.value ?? null;
      if (reply) operations.push({ kind: "read", key, value, start, end: stage.now() });
    }
  }
}

/** Opens new connections and asks for Status, which even a learner or a cut-off, removed member answers. */
export async function visit(stage: Stage, proxy: StagedProxy, signal: AbortSignal): Promise<void> {
  while (await rest(500, signal)) {
    using client = new EtcdClient(proxy.process.url, stage.cluster.tls);
    await ask(stage, proxy, () => client.status(TIMEOUT_MS));
  }
}

/** Watches every key, and leaves resuming to the library. It sends no pings: only the proxy can move it. */
export async function watchAll(stage: Stage, proxy: StagedProxy, signal: AbortSignal): Promise<void> {
  const received: Watcher["received"] = [];
  stage.history.watchers.push({ proxy: proxy.name, received });
  // After a proxy's restart, gRPC's own pause of several seconds would be counted against the proxy.
  using client = new EtcdClient(proxy.process.url, stage.cluster.tls, { redialEveryMs: 250 });
  const forgets = stage.planted.includes("forgetful-watch");
  do {
    const last = received.at(-1)?.revision ?? 0;
    const fromRevision = last > 0 && forgets ? 0 : last + 1;
    using watch = await client.watch(PREFIX, { fromRevision }).catch(() => undefined);
    for (let open = watch !== undefined; open;) {
      open = await rest(50, signal) && !watch!.closed && !(forgets && watch!.interrupted);
      for (const { revision, key, value } of watch!.events.splice(0)) {
        received.push({ revision, key, value, at: stage.now() });
      }
    }
  } while (await rest(50, signal));
}
