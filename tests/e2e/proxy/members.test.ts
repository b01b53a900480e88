// @plan etcd=3.7 seconds=48 cores=0.35
import assert from "node:assert/strict";
import { startCluster } from "../../rig/cluster.ts";
import { EtcdClient } from "../../rig/client.ts";
import { startProxy } from "../../rig/proxy.ts";
import { entryFor, waitAllHealthy, waitForState } from "../../rig/proxy-view.ts";
import { quietWatch } from "../../rig/quiet.ts";
import { quorate } from "../../rig/quorate.ts";
import { until } from "../../rig/wait.ts";

const UNCHECKED = ["--strict-reconfig-check=false"];

Deno.test("the proxy follows a full turnover of members, and remembers it", async (t) => {
  await using cluster = await startCluster({ size: 1, flags: UNCHECKED });
  const [founder] = cluster.members;
  await using proxy = await startProxy(cluster, ["--balance", "spread", "--failover-after", "2s"]);
  using stack = new DisposableStack();
  const first = stack.use(await quietWatch(proxy.url));
  const second = await cluster.addMember({ learner: true });

  await t.step("a learner gets no client", async () => {
    await waitForState(proxy, second.clientUrl, "learner");
    using watch = await quietWatch(proxy.url);
    assert.equal(watch.memberId, founder.id);
  });

  await t.step("a promoted member does, and a removal closes only the removed member's connections", async () => {
    await until("the promotion", () => cluster.etcdctl(["member", "promote", second.id], { member: founder }));
    await waitForState(proxy, second.clientUrl, "healthy");
    const kept = stack.use(await quietWatch(proxy.url));
    assert.equal(kept.memberId, second.id);
    const third = await cluster.addMember();
    await waitForState(proxy, third.clientUrl, "healthy");
    await cluster.moveLeader(second);
    // Frozen, it cannot close the connection by itself.
    founder.freeze();
    await cluster.etcdctl(["member", "remove", founder.id], { member: second });
    await proxy.child.waitForLog("member was removed");
    await until("the founder's client to be cut", () => first.closed);
    assert.equal(kept.closed, undefined);
    await founder.kill();
    await cluster.refresh(second);
  });

  await t.step("a changed client URL is followed", async () => {
    const [old, moved] = [second.clientUrl, second.clientUrl.replace(":2379", ":2479")];
    await second.stop();
    await second.start({ flags: [`--listen-client-urls=${moved}`, `--advertise-client-urls=${moved}`], wait: false });
    await waitForState(proxy, moved, "healthy");
    await waitForState(proxy, old, undefined);
  });

  await t.step("after a restart it serves although its only endpoint is gone", async () => {
    await proxy.restart();
    using client = new EtcdClient(proxy.url);
    await client.put("/after", "restart");
    assert.notEqual(await client.memberId(), founder.id);
  });
});

Deno.test("another cluster gets no client until it is adopted", async (t) => {
  await using ours = await startCluster({ size: 1 });
  await using foreign = await startCluster({ size: 1 });
  await using proxy = await startProxy(ours);
  const both = ["--endpoints", `${foreign.members[0].clientUrl},${ours.members[0].clientUrl}`, "--dial-timeout", "1s"];
  const adopt = (id: string, ...flags: string[]) =>
    quorate(["adopt", id, "--state-dir", proxy.stateDir, "--json", ...flags]);
  const reached = async () => {
    using client = new EtcdClient(proxy.url);
    return await client.memberId();
  };

  await t.step("not even when ours is down", async () => {
    await ours.members[0].stop();
    await proxy.restart({ args: both, wait: "healthz" });
    await proxy.child.waitForLog(`quorate adopt ${foreign.id}`);
    await assert.rejects(reached());
    assert.equal((await proxy.admin("/readyz")).status, 503);
    await ours.start();
    await waitAllHealthy(proxy, ours.members);
    assert.equal(await reached(), ours.members[0].id);
  });

  await t.step("a running proxy adopts, and drops the old cluster's clients", async () => {
    using old = await quietWatch(proxy.url);
    assert.equal((await adopt(foreign.id, "--dry-run")).json().changed, true);
    assert.equal((await proxy.status()).clusterId, ours.id);
    const { changed, running, previousClusterId } = (await adopt(foreign.id)).json();
    assert.deepEqual([changed, running, previousClusterId], [true, true, ours.id]);
    await until("the old client to be cut", () => old.closed);
    await waitAllHealthy(proxy, foreign.members);
    assert.equal(await reached(), foreign.members[0].id);
    assert.equal((await adopt(foreign.id)).json().changed, false);
  });

  await t.step("so does a stopped one, and --cluster-id wins over both", async () => {
    await proxy.stop();
    assert.equal((await adopt(ours.id)).json().running, false);
    await proxy.start();
    assert.equal(await reached(), ours.members[0].id);
    await proxy.restart({ args: [...both, "--cluster-id", foreign.id] });
    assert.equal(await reached(), foreign.members[0].id);
    assert.equal((await adopt(ours.id, "--timeout", "500ms")).code, 4);
    await proxy.restart({ args: both });
    assert.equal(await reached(), foreign.members[0].id, "a failed adopt leaves no request behind");
  });
});

Deno.test("a wiped founder, with the cluster's own ID, is a stranger", async (t) => {
  await using cluster = await startCluster({ size: 1, flags: UNCHECKED });
  const [founder] = cluster.members;
  const others = [await cluster.addMember(), await cluster.addMember()];
  await cluster.etcdctl(["put", "/precious", "data"]);
  await using proxy = await startProxy(["--endpoints", founder.clientUrl]);
  await waitAllHealthy(proxy, cluster.members);
  const turnedAway = (reason: RegExp) =>
    until(`a stranger: ${reason}`, async () => {
      const entry = await entryFor(proxy, founder.clientUrl);
      return entry?.state === "stranger" && reason.test(entry.reason);
    }, { detail: () => proxy.log() });

  await t.step("while the others have quorum", async () => {
    await cluster.moveLeader(others[0]);
    await founder.kill();
    await founder.wipe();
    // Its old peers must not reach it, or it would notice.
    await founder.start({ flags: [`--listen-peer-urls=http://${founder.host}:2480`] });
    await turnedAway(/has quorum and another member list/);
    await waitAllHealthy(proxy, others);
  });

  await t.step("while they are down, and across a restart", async () => {
    await Promise.all(others.map((member) => member.kill()));
    await proxy.restart({ wait: "healthz" });
    await turnedAway(/older data; .*quorate adopt/);
    assert.equal((await proxy.admin("/readyz")).status, 503);
  });

  await t.step("until the operator adopts it", async () => {
    await until(
      "the doubt to be saved",
      () => Deno.readTextFileSync(`${proxy.stateDir}/state.json`).includes('"doubted": true'),
    );
    assert.equal((await quorate(["adopt", cluster.id, "--state-dir", proxy.stateDir, "--json"])).json().changed, true);
    await waitAllHealthy(proxy, [founder]);
  });
});

Deno.test("advertised addresses that are useless from here do not displace one that works", async () => {
  await using cluster = await startCluster({ size: 1, start: false });
  const [member] = cluster.members;
  await using proxy = await startProxy(cluster, [], { wait: "healthz" });
  await member.start({ flags: [`--advertise-client-urls=http://0.0.0.0:2379,${proxy.url},http://127.0.0.1:1`] });
  await waitForState(proxy, "http://127.0.0.1:1", "down");
  using client = new EtcdClient(proxy.url);
  await client.put("/key", "value");
  const urls = (await proxy.status()).members.map((entry) => entry.url).sort();
  assert.deepEqual(urls, ["http://127.0.0.1:1", member.clientUrl].sort());
});
