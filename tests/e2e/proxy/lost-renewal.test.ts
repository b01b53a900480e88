// @plan etcd=3.7 since=3.5 seconds=20 cores=0.3
import assert from "node:assert/strict";
import { EtcdClient } from "../../rig/client.ts";
import { startCluster } from "../../rig/cluster.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { memberInUse } from "../../rig/proxy-view.ts";
import { startProxy } from "../../rig/proxy.ts";
import { until } from "../../rig/wait.ts";

for (const [version, flags] of [["TLS 1.3", []], ["TLS 1.2", ["--tls-max-version=TLS1.2"]]]) {
  namespaceTest(`where ${version} passes through, a lost renewal is noticed, even behind an idle stream`, async () => {
    await using cluster = await startCluster({ size: 3, tls: true, noFsync: true, flags });
    await using proxy = await startProxy(cluster, ["--balance", "sticky"]);
    using client = new EtcdClient(proxy.url, cluster.tls, { redialEveryMs: 100 });
    const [first, second] = [await client.ask("grant", { ttl: 600 }), await client.ask("grant", { ttl: 600 })];
    using kept = client.keepAlive(first);
    await until("the first renewal", () => kept.renewals > 0);

    // The client opens its stream of renewals again. None is due, so etcd has nothing to answer.
    await proxy.restart();
    const follower = await memberInUse(proxy, cluster);
    const leader = cluster.members.find((member) => member !== follower);
    await cluster.moveLeader(leader);
    const probes = () => proxy.metric("quorate_proxy_probe_duration_seconds_count", { url: follower.clientUrl });
    const probed = await probes();
    await until("that to be some seconds ago", async () => await probes() > probed + 16);

    const logged = proxy.log().length;
    await cluster.network.blackHole(leader);
    using lease = client.keepAlive(second);
    await until("a renewal", () => lease.lost || lease.renewals > 0);
    assert.equal(lease.lost, undefined);
    assert.match(proxy.log().slice(logged), /closed connections whose requests were lost with the old leader/);
    await cluster.network.heal();
  });
}
