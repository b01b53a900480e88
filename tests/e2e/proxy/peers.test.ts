// @plan etcd=3.7 since=3.5 seconds=25 cores=0.55
import assert from "node:assert/strict";
import { assertWritesAndWatches, startApiserver } from "../../rig/apiserver.ts";
import { startCluster } from "../../rig/cluster.ts";
import { startProxy } from "../../rig/proxy.ts";
import { entryFor, memberInUse, waitAllHealthy, waitForState } from "../../rig/proxy-view.ts";
import { quietWatch } from "../../rig/quiet.ts";
import { startSupervisor } from "../../rig/supervisor.ts";
import { tempFolder } from "../../rig/temp.ts";
import { until } from "../../rig/wait.ts";

Deno.test("kube-apiserver writes on, and its watch misses nothing, when its member freezes", async () => {
  await using cluster = await startCluster({ size: 3, tls: true });
  await using proxy = await startProxy(["--endpoints", cluster.members[0].host, ...cluster.tlsFlags]);
  await using api = await startApiserver({ etcdUrl: proxy.url, tls: cluster.tls });
  const victim = await memberInUse(proxy, cluster);
  await assertWritesAndWatches(api, 40, (index) => index === 10 && victim.freeze());
  await until("the member's cut", () => proxy.metric("quorate_proxy_cuts_total", { reason: "silent" }));
});

Deno.test("on gRPC-only ports, as under k3s", async (t) => {
  await using cluster = await startCluster({ size: 3, tls: true, grpcOnly: true });

  await t.step("the quorum probe works", async () => {
    await using proxy = await startProxy(cluster);
    await waitAllHealthy(proxy, cluster.members);
    using watch = await quietWatch(proxy.url, cluster.tls);
    assert.equal(watch.memberId, (await memberInUse(proxy, cluster)).id);
  });

  await t.step("--probe ping follows the supervisors", async () => {
    await using supervisors = new AsyncDisposableStack();
    const first = supervisors.use(await startSupervisor({ host: cluster.members[0].host, port: 6443 }));
    const all = [first];
    for (const { host } of cluster.members.slice(1)) {
      all.push(supervisors.use(await startSupervisor({ host, port: 6443, authority: first.authority })));
    }
    await using proxy = await startProxy(cluster, ["--probe", "ping", "--supervisor-cacert", first.authority.cert]);
    await waitAllHealthy(proxy, cluster.members);
    for (const fault of [500, "hang"] as const) {
      using watch = await quietWatch(proxy.url, cluster.tls);
      const victim = cluster.members.find((member) => member.id === watch.memberId)!;
      const { faults } = all[cluster.members.indexOf(victim)];
      faults.set("/ping", fault);
      await until("the watch to be cut", () => watch.closed);
      assert.notEqual(await memberInUse(proxy, cluster), victim);
      faults.delete("/ping");
      await waitForState(proxy, victim.clientUrl, "healthy");
    }
  });
});

Deno.test("a state folder that cannot be used is only a warning", async (t) => {
  await using cluster = await startCluster({ size: 1 });
  using folder = tempFolder();
  const newer = '{"version":2,"clusterId":"abc"}';
  const cases: [string, string, RegExp, (text: string) => boolean][] = [
    [
      "a damaged file is replaced",
      '{"version":1,"clu',
      /ignoring the state file.*is not JSON/,
      (text) => text.includes(cluster.id),
    ],
    ["a newer release's file is kept", newer, /needs a newer quorate/, (text) => text === newer],
  ];
  for (const [name, content, warning, afterwards] of cases) {
    await t.step(name, async () => {
      const path = folder.write("state.json", content);
      await using proxy = await startProxy(cluster, [], { stateDir: folder.path });
      await proxy.stop();
      assert.match(proxy.log(), warning);
      assert.ok(afterwards(Deno.readTextFileSync(path)));
    });
  }
  await t.step("a folder that cannot be written", async () => {
    await using proxy = await startProxy(cluster, [], { stateDir: "/proc/self/none" });
    await proxy.child.waitForLog("cannot write the state file");
    assert.equal((await entryFor(proxy, cluster.members[0].clientUrl))!.state, "healthy");
  });
});
