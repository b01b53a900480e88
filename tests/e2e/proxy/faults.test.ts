// @plan etcd=3.7 seconds=53 cores=0.35
import assert from "node:assert/strict";
import { type Cluster, startCluster } from "../../rig/cluster.ts";
import { EtcdClient, startGrpcWriter } from "../../rig/client.ts";
import type { Member } from "../../rig/member.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { type RunningProxy, startProxy } from "../../rig/proxy.ts";
import { memberInUse, waitAllHealthy, waitForState } from "../../rig/proxy-view.ts";
import { quietWatch } from "../../rig/quiet.ts";
import { until } from "../../rig/wait.ts";

// Tests share their machine, so they allow a longer silence than the benchmark does.
const PATIENT = ["--failover-after", "500ms"];

/** A quiet watch on each member, through a proxy that spreads. */
async function watchEach(proxy: RunningProxy, cluster: Cluster, stack: DisposableStack) {
  await waitAllHealthy(proxy, cluster.members);
  await until("earlier clients to leave", async () => (await proxy.status()).connections === 0);
  const watches = [];
  for (const _ of cluster.members) watches.push(stack.use(await quietWatch(proxy.url, cluster.tls)));
  assert.deepEqual(watches.map((watch) => watch.memberId).sort(), cluster.members.map((member) => member.id).sort());
  return watches;
}

namespaceTest("a follower's fault moves its clients, and nobody else's", async (t) => {
  await using cluster = await startCluster({ size: 3, tls: true, flags: ["--pre-vote"] });
  const faults: [string, (member: Member) => unknown, (member: Member) => unknown][] = [
    ["frozen", (member) => member.freeze(), (member) => member.thaw()],
    ["killed", (member) => member.kill(), (member) => member.start()],
    ["black-holed", (member) => cluster.network.blackHole(member), () => cluster.network.heal()],
    ["cut off from its peers", (member) => cluster.network.isolate(member), () => cluster.network.heal()],
  ];
  for (const [name, inject, mend] of faults) {
    await t.step(name, async () => {
      const firstEndpoint = ["--endpoints", cluster.members[0].host, ...cluster.tlsFlags];
      await using proxy = await startProxy(firstEndpoint, PATIENT);
      await waitAllHealthy(proxy, cluster.members);
      // With no timeout of its own, the writer recovers only if the proxy closes its connection.
      await using writer = startGrpcWriter(proxy.url, { tls: cluster.tls, timeoutMs: 600_000, prefix: `/${name}/` });
      await writer.waitForWrites(3);
      const victim = await memberInUse(proxy, cluster);
      if (victim === await cluster.leader()) await cluster.moveLeader((await cluster.followers())[0]);
      using watch = await quietWatch(proxy.url, cluster.tls);
      assert.equal(watch.memberId, victim.id);

      await inject(victim);
      await until("the quiet watch to be cut", () => watch.closed, { detail: () => proxy.log() });
      await writer.waitForWrites(20);
      const successor = await memberInUse(proxy, cluster);
      assert.notEqual(successor, victim);
      using moved = await quietWatch(proxy.url, cluster.tls);

      await mend(victim);
      await waitForState(proxy, victim.clientUrl, "healthy");
      assert.equal(await memberInUse(proxy, cluster), successor, "a member's return moves nobody");
      assert.equal(moved.closed, undefined, proxy.log());
      await writer.stop();
      using reader = new EtcdClient(proxy.url, cluster.tls);
      assert.deepEqual(await writer.lostKeys(reader), []);
    });
  }
});

Deno.test("silence without a witness cuts nobody", async (t) => {
  await using cluster = await startCluster({ size: 3 });
  await using proxy = await startProxy(cluster, ["--balance", "spread", ...PATIENT]);
  const ready = (status: number) =>
    until(`/readyz to be ${status}`, async () => (await proxy.admin("/readyz")).status === status);

  await t.step("a leader move, a paused proxy, and the whole cluster frozen", async () => {
    using stack = new DisposableStack();
    const watches = await watchEach(proxy, cluster, stack);
    const probes = () => proxy.metric("quorate_proxy_probe_duration_seconds_count");
    const moreProbes = async () => {
      const before = await probes();
      await until("more probes", async () => await probes() > before + 20);
    };
    await cluster.moveLeader((await cluster.followers())[0]);
    await moreProbes();

    proxy.child.freeze();
    await using direct = startGrpcWriter(cluster.members[0].clientUrl, { pauseMs: 50 });
    await direct.waitForWrites(20);
    await direct.stop();
    proxy.child.signal("SIGCONT");
    await moreProbes();

    for (const member of cluster.members) member.freeze();
    await ready(503);
    await proxy.child.waitForLog("no member answers");
    assert.equal((await proxy.admin("/healthz")).status, 200);
    assert.deepEqual(watches.map((watch) => watch.closed), [undefined, undefined, undefined], proxy.log());
    for (const member of cluster.members) member.thaw();
    await ready(200);
    await moreProbes();
    assert.deepEqual(watches.map((watch) => watch.closed), [undefined, undefined, undefined], proxy.log());
  });

  await t.step("a frozen leader loses its own clients, and stranded writers are freed", async () => {
    using stack = new DisposableStack();
    const watches = await watchEach(proxy, cluster, stack);
    await using writers = new AsyncDisposableStack();
    const all = [];
    for (const _ of cluster.members) {
      all.push(writers.use(startGrpcWriter(proxy.url, { timeoutMs: 600_000, pauseMs: 2 })));
      await all.at(-1)!.waitForWrites(3);
    }
    const leader = await cluster.leader();
    leader.freeze();
    await until("the leader's watch to be cut", () => watches.find((watch) => watch.memberId === leader.id)!.closed);
    await Promise.all(all.map((writer) => writer.waitForWrites(20)));
    assert.ok(await proxy.metric("quorate_proxy_cuts_total", { reason: "stranded" }) > 0, proxy.log());
    assert.deepEqual(watches.filter((watch) => watch.closed).map((watch) => watch.memberId), [leader.id], proxy.log());
    leader.thaw();
  });

  await t.step("all down and back, with a client that waits meanwhile", async () => {
    await Promise.all(cluster.members.map((member) => member.kill()));
    for (const member of cluster.members) await waitForState(proxy, member.clientUrl, "down");
    await ready(503);
    await using writer = startGrpcWriter(proxy.url);
    await until("the client to wait", async () => (await proxy.status()).connections === 1);
    await cluster.start();
    await writer.waitForWrites(5);
    await ready(200);
  });
});
