// @plan etcd=3.7 seconds=88 cores=0.15
import assert from "node:assert/strict";
import { EtcdClient } from "../../rig/client.ts";
import { entryFor, waitAllHealthy } from "../../rig/proxy-view.ts";
import { startProxy } from "../../rig/proxy.ts";
import { quorate } from "../../rig/quorate.ts";
import { startSites } from "../../rig/sites.ts";
import { until } from "../../rig/wait.ts";
import { Writer } from "../../rig/writers.ts";

const APART_MS = 60;

Deno.test("clients go to the nearest member, and back to it after its maintenance, with nothing cut", async () => {
  await using sites = await startSites(APART_MS);
  const { cluster, cluster: { members: [near, far] } } = sites;
  await cluster.moveLeader(far);
  await using proxy = await startProxy(cluster, ["--failover-after", "20s"], { plain: true });
  await waitAllHealthy(proxy, cluster.members);
  using client = new EtcdClient(proxy.plainUrl);
  const onNear = async () => await client.memberId() === near.id;
  const waiting = { timeoutMs: 120_000, intervalMs: 500, detail: () => proxy.log() };
  assert.ok(await onNear(), proxy.log());
  assert.ok((await entryFor(proxy, far.clientUrl)).roundTripMs >= APART_MS - 2);
  assert.ok(await proxy.metric("quorate_proxy_member_round_trip_seconds", { url: far.clientUrl }) > 0);

  const maintenance = (verb) => quorate(["maintenance", verb, near.name, ...cluster.quorateFlags]);
  assert.equal((await maintenance("begin")).code, 0);
  await near.stop().then(() => near.start());
  assert.equal((await maintenance("end")).code, 0);
  assert.equal(await onNear(), false);
  assert.equal(await proxy.metric("quorate_proxy_member_failures_total"), 0, "a planned restart is no failure");

  using watch = await client.watch("/writer/");
  await using writer = new Writer({ put: (...args) => client.put(...args), close() {} }, { pauseMs: 100 });
  const cuts = await proxy.metric("quorate_proxy_cuts_total");
  await until("the way back", onNear, waiting);
  await writer.waitForWrites(3);
  await until("the watch", () => watch.events.some(({ key }) => key === writer.acknowledged.at(-3).key));
  assert.deepEqual([writer.failures, watch.interrupted], [[], undefined]);
  assert.equal(await proxy.metric("quorate_proxy_cuts_total"), cuts);

  await near.kill();
  await until("a failure to count", async () => await proxy.metric("quorate_proxy_member_failures_total") === 1);
});
