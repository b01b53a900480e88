// The clients. They go through the proxies, and are etcd's own, with its retries.
import { messageOf } from "../../lib/core/errors.ts";
import { sleepUnlessAborted } from "../../lib/sys/time.ts";
import { type Answer, base64, EtcdClient, type KeyValue } from "../../tests/rig/client.ts";
import type { Watcher } from "./history.ts";
import type { Entrance, Scene } from "./scene.ts";
import type { Random } from "./schedule.ts";

export const PREFIX = "/chaos/";
const LEASED = "/leased/";
const KEYS = 4;
const HELD_TTL_S = 15;
// After a proxy's restart, gRPC's own pause of several seconds would be counted against the proxy.
const EAGER = { redialEveryMs: 250 };
// Shorter than many faults, so that some writes time out and still take effect.
const TIMEOUT_MS = 2000;

/** Makes one call and records who answered it. Undefined means that it failed. */
async function ask<T extends Answer & { learner?: boolean }>(
  scene: Scene,
  { name: proxy }: Entrance,
  call: () => Promise<T>,
): Promise<T | undefined> {
  const start = scene.now();
  const { contacts } = scene.history;
  try {
    const reply = await call();
    const { clusterId, memberId, learner } = reply;
    contacts.push({ proxy, start, end: scene.now(), clusterId, memberId, learner });
    return reply;
  } catch (error) {
    if (messageOf(error).includes("for learner")) contacts.push({ proxy, start, end: scene.now(), learner: true });
    return undefined;
  }
}

/** Reads and writes a few shared keys over one long-lived channel. */
export async function readAndWrite(
  scene: Scene,
  proxy: Entrance,
  { name, random, signal }: { name: string; random: Random; signal: AbortSignal },
): Promise<void> {
  using client = new EtcdClient(proxy.url, proxy.tls);
  const { operations } = scene.history;
  const call = <T extends Answer>(op: string, request: object): Promise<T | undefined> =>
    ask(scene, proxy, () => client.ask<T>(op, request, TIMEOUT_MS));
  let lastWritten = 0;
  /** The key that was read last, with its revision then. */
  let seen: { key: string; revision: number } | undefined;
  for (let sequence = 0; await sleepUnlessAborted(random(200), signal); sequence++) {
    const key = PREFIX + random(KEYS);
    const start = scene.now();
    const value = `${name}.${sequence}`;
    const dice = random(6);
    if (dice === 0 && seen) {
      let refused = false;
      const op = scene.planted.includes("unchecked-swap") ? "put" : "create";
      const reply = await ask(
        scene,
        proxy,
        () =>
          client.ask(op, { ...seen, value: base64(value) }, TIMEOUT_MS).catch((error) => {
            refused = messageOf(error).includes("was not last changed at");
            throw error;
          }),
      );
      const outcome = reply ? { revision: reply.revision } : { unknown: true, refused };
      operations.push({
        kind: "write",
        key: seen.key,
        ifRevision: seen.revision,
        value,
        start,
        end: scene.now(),
        ...outcome,
      });
    } else if (dice < 3) {
      const reply = await call("put", { key, value: base64(value) });
      if (reply) lastWritten = reply.revision;
      const outcome = reply ? { revision: lastWritten } : { unknown: true };
      operations.push({ kind: "write", key, value, start, end: scene.now(), ...outcome });
    } else {
      const revision = scene.planted.includes("stale-reads") ? lastWritten : 0;
      const reply = await call<Answer & { kvs: KeyValue[] }>("get", { key, revision });
      if (!reply) continue;
      operations.push({ kind: "read", key, value: reply.kvs[0]?.value ?? null, start, end: scene.now() });
      seen = { key, revision: reply.kvs[0]?.revision ?? 0 };
    }
  }
}

/** Keeps one lease alive, and every second leaves another, with its key, to expire. */
export async function holdLeases(scene: Scene, proxy: Entrance, signal: AbortSignal): Promise<void> {
  using client = new EtcdClient(proxy.url, proxy.tls, EAGER);
  // Inside TLS, other answers on a renewal's connection hide from the proxy that it is stranded.
  using apart = proxy.tls && new EtcdClient(proxy.url, proxy.tls, EAGER);
  const { history } = scene;
  const abandon = async (): Promise<void> => {
    const lease = await (apart ?? client).ask<string>("grant", { ttl: 3 }, TIMEOUT_MS);
    await (apart ?? client).ask("put", { key: LEASED + lease, lease }, TIMEOUT_MS);
  };
  let renewed = false;
  while (await sleepUnlessAborted(200, signal)) {
    using lease = await client.holdLease(LEASED + proxy.name, HELD_TTL_S).catch(() => undefined);
    let [renewals, renewedAt] = [0, scene.now()];
    for (let tick = 0; lease && !lease.lost && await sleepUnlessAborted(100, signal); tick++) {
      if (lease.renewals > renewals) [renewals, renewedAt] = [lease.renewals, scene.now()];
      if (tick % 10 === 0) abandon().catch(() => {});
    }
    history.renewals += renewals;
    renewed ||= renewals > 0;
    if (!lease?.lost) continue;
    // The library renews after a third of the TTL. A lease that goes sooner than its TTL is judged by as long a time.
    const start = Math.min(renewedAt, scene.now() - 1000 * HELD_TTL_S) + 1000 * HELD_TTL_S / 3;
    history.lostLeases.push({ proxy: proxy.name, start, end: scene.now() });
  }
  if (!renewed) history.mishaps.push(`no lease was ever renewed through ${proxy.name}`);
}

/** Opens new connections and asks for Status, which even a learner or a cut-off, removed member answers. */
export async function visit(scene: Scene, proxy: Entrance, signal: AbortSignal): Promise<void> {
  while (await sleepUnlessAborted(500, signal)) {
    using client = new EtcdClient(proxy.url, proxy.tls);
    await ask(scene, proxy, () => client.status(TIMEOUT_MS));
  }
}

/** Watches every key, and leaves resuming to the library. It sends no pings: only the proxy can move it. */
export async function watchAll(scene: Scene, proxy: Entrance, signal: AbortSignal): Promise<void> {
  const received: Watcher["received"] = [];
  scene.history.watchers.push({ proxy: proxy.name, received });
  using client = new EtcdClient(proxy.url, proxy.tls, EAGER);
  const forgets = scene.planted.includes("forgetful-watch");
  do {
    const last = received.at(-1)?.revision ?? 0;
    const fromRevision = last > 0 && forgets ? 0 : last + 1;
    using watch = await client.watch(PREFIX, { fromRevision }).catch(() => undefined);
    for (let open = watch !== undefined; open;) {
      open = await sleepUnlessAborted(50, signal) && !watch!.closed && !(forgets && watch!.interrupted);
      for (const { revision, key, value } of watch!.events.splice(0)) {
        received.push({ revision, key, value, at: scene.now() });
      }
    }
  } while (await sleepUnlessAborted(50, signal));
}
