// @plan etcd=3.7 seconds=900 cores=0.1
// QUORATE_TEST_QUIET=2m shortens the wait.
import assert from "node:assert/strict";
import { setTimeout as delay } from "node:timers/promises";
import { parseDurationMs } from "../../lib/core/units.ts";
import { startCluster } from "../rig/cluster.ts";
import { EtcdClient } from "../rig/client.ts";
import { startProxy } from "../rig/proxy.ts";
import { until } from "../rig/wait.ts";

const quietMs = parseDurationMs(Deno.env.get("QUORATE_TEST_QUIET") ?? "15m");
// Slow requests and late heartbeats are about the machine's load, not about a connection.
const COMPLAINT =
  /too.many.pings|enhance.your.calm|goaway|rejected connection|http2|grpc: |transport: |failed to (receive|send) watch/i;
// On a shared port, etcd says this of a call that was cancelled, as an overdue probe is. Its connection lives on.
const CANCELLED_CALL = /processUnaryRPC failed to write status: .*transport is closing/;
// etcd polices pings only where gRPC's own server answers: on plain and gRPC-only ports, and not on a shared TLS port.
const PORTS = { "a shared TLS port": { tls: true }, "a gRPC-only TLS port": { tls: true, grpcOnly: true } };

/** The local and remote ends of the connections that a process has established to members. */
function connectionsToMembers(pid) {
  const sockets = [...Deno.readDirSync(`/proc/${pid}/fd`)].flatMap(({ name }) => {
    try {
      return Deno.readLinkSync(`/proc/${pid}/fd/${name}`);
    } catch {
      return [];
    }
  });
  return Deno.readTextFileSync(`/proc/${pid}/net/tcp`).split("\n").map((line) => line.trim().split(/\s+/))
    .filter(([, , remote, state, , , , , , inode]) =>
      state === "01" && parseInt(remote.split(":")[1], 16) === 2379 && sockets.includes(`socket:[${inode}]`)
    )
    .map(([, local, remote]) => `${local} ${remote}`);
}

async function stayQuiet(port, options) {
  await using cluster = await startCluster({ size: 3, ...options });
  await using proxy = await startProxy(cluster);
  // One client says nothing at all. The other pings as kube-apiserver does.
  using silent = new EtcdClient(proxy.url, cluster.tls);
  using pinging = new EtcdClient(proxy.url, cluster.tls, { pingEveryMs: 30_000 });
  using first = await silent.watch("/quiet");
  using second = await pinging.watch("/quiet");
  const watches = [first, second];
  await until("the proxy to register", async () => (await silent.range("/quorate/")).length > 0);
  const logged = cluster.members.map((member) => member.log().length);
  const connections = connectionsToMembers(proxy.pid);
  assert.ok(connections.length >= watches.length + cluster.members.length);

  const end = performance.now() + quietMs;
  while (performance.now() < end && !watches.some(({ interrupted }) => interrupted)) await delay(1000);

  assert.deepEqual(watches.map(({ interrupted }) => interrupted), [undefined, undefined], `${port}:\n${proxy.log()}`);
  const remaining = connectionsToMembers(proxy.pid);
  const lost = connections.filter((connection) => !remaining.includes(connection));
  assert.deepEqual(lost, [], `${port}: the proxy's own connections must last too:\n${proxy.log()}`);
  const lines = cluster.members.flatMap((member, index) => member.log().slice(logged[index]).split("\n"));
  assert.deepEqual(lines.filter((line) => COMPLAINT.test(line) && !CANCELLED_CALL.test(line)), [], port);
  await silent.put("/quiet", "at last");
  await until(`both watches on ${port} to deliver`, () => watches.every(({ events }) => events.length === 1));
}

Deno.test("a watch on a quiet key stays open through the proxy, on both kinds of port", async () => {
  const results = await Promise.allSettled(Object.entries(PORTS).map(([port, options]) => stayQuiet(port, options)));
  for (const result of results) if (result.status === "rejected") throw result.reason;
});
