// @plan etcd=3.7 seconds=900 cores=0.1
import assert from "node:assert/strict";
import { parseEndpoint } from "../../lib/core/endpoint.ts";
import { EtcdClient } from "../../lib/etcd/client.ts";
import { followKeys } from "../../lib/etcd/kv.ts";
import { directRoute } from "../../lib/net/route.ts";
import { loadTlsFiles } from "../../lib/net/tls-files.ts";
import { startCluster } from "../rig/cluster.ts";
import { until } from "../rig/wait.ts";

/** A watch has no deadline, and a frozen member's kernel still answers TCP: only a ping can tell that it is dead. */
async function watchUntilFrozen(options) {
  await using cluster = await startCluster({ size: 1, ...options });
  const [member] = cluster.members;
  const { ca: cacert, cert, key } = cluster.tls ?? {};
  const transport = { tls: { current: await loadTlsFiles({ cacert, cert, key }) }, route: directRoute };
  const client = new EtcdClient(parseEndpoint(member.clientUrl), { ...transport, dialTimeoutMs: 20_000 });
  try {
    const watch = followKeys(client, { key: "/quiet" }, new AbortController().signal);
    await watch.next();
    let ending;
    watch.next().then(() => ending = "an event", (error) => ending = error);
    await until("the watch to start", async () => await member.metric("etcd_debugging_mvcc_watcher_total") === 1);
    // Long enough for a ping and the wait for its answer: a member that answers must be kept.
    await assert.rejects(until("the watch to end", () => ending, { timeoutMs: 45_000 }), /the watch to end/);
    member.freeze();
    await until("the watch to notice", () => ending, { timeoutMs: 90_000 });
    assert.deepEqual([ending.kind, ending.failure, client.connected], ["unavailable", "lost", false]);
    member.thaw();
    await followKeys(client, { key: "/quiet" }, new AbortController().signal).next();
    assert.doesNotMatch(member.log(), /too.many.pings/i);
  } finally {
    client.close();
  }
}

Deno.test("a long-lived call keeps a quiet member and gives up a dead one, on each kind of port", async () => {
  const results = await Promise.allSettled([{}, { tls: true }, { tls: true, grpcOnly: true }].map(watchUntilFrozen));
  for (const result of results) if (result.status === "rejected") throw result.reason;
});
