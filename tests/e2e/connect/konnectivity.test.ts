// @plan etcd=3.7 since=3.5 seconds=38 cores=0.65
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { assertWritesAndWatches, startApiserver } from "../../rig/apiserver.ts";
import { EtcdClient, startGrpcWriter } from "../../rig/client.ts";
import { startCluster } from "../../rig/cluster.ts";
import { KONNECTIVITY_WAYS, startKonnectivity } from "../../rig/konnectivity.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { memberInUse, waitAllHealthy } from "../../rig/proxy-view.ts";
import { startProxy } from "../../rig/proxy.ts";
import { quorate } from "../../rig/quorate.ts";
import { until } from "../../rig/wait.ts";

const gid = 8131;

namespaceTest("through Konnectivity, with the direct route blocked", async (t) => {
  await using cluster = await startCluster({ tls: true });
  await using plain = await startCluster({ size: 1 });
  await cluster.network.blockDirect(gid, [...cluster.members, ...plain.members].map(({ host }) => host));
  const run = (args, stdin?) => quorate(args, { gid, stdin });
  assert.equal((await run(["member", "list", "--timeout", "1s", ...cluster.quorateFlags])).code, 4);

  for (const way of KONNECTIVITY_WAYS) {
    await using egress = await startKonnectivity(way);
    const byFile = ["--egress-config", egress.configFile];

    await t.step(`${way}: commands, by flags and by the API server's file`, async () => {
      for (const target of [cluster, plain]) {
        const value = randomBytes(1_000_000);
        const put = await run(["kv", "put", "/large", ...target.quorateFlags, ...egress.flags], value);
        assert.equal(put.code, 0, put.stderr);
        const got = await run(["kv", "get", "/large", "--timeout", "30s", ...target.quorateFlags, ...byFile]);
        assert.ok(value.equals(got.stdoutBytes), got.stderr);
      }
    });

    await t.step(`${way}: the proxy serves writes and watches, and fails over`, async () => {
      await using proxy = await startProxy(cluster, [...byFile, "--failover-after", "500ms"], { gid });
      await waitAllHealthy(proxy, cluster.members);
      const before = await egress.openTunnels();
      {
        using client = new EtcdClient(proxy.url, cluster.tls);
        using watch = await client.watch(`/${way}/`);
        await using writer = startGrpcWriter(proxy.url, { tls: cluster.tls, prefix: `/${way}/`, timeoutMs: 600_000 });
        await writer.waitForWrites(5);
        assert.ok(await egress.openTunnels() >= before + 2);
        const victim = await memberInUse(proxy, cluster);
        victim.freeze();
        await writer.waitForWrites(20).finally(() => victim.thaw());
        await writer.stop();
        const seen = () => new Set(watch.events.map(({ key }) => key));
        await until("every write to be seen", () => writer.acknowledged.every(({ key }) => seen().has(key)));
      }
      await until("the clients' tunnels to close", async () => await egress.openTunnels() <= before);
      assert.equal((await proxy.stop()).code, 0, proxy.log());
    });

    await t.step(`${way}: what it cannot reach is its own error`, async () => {
      const nobody = await run(["member", "list", "--endpoints", cluster.freeAddress(), ...byFile]);
      assert.equal(nobody.code, 4);
      assert.match(nobody.stderr, /the egress proxy .* could not connect to/);
      if (way.endsWith("TLS")) return;
      const otherMode = `${way.startsWith("gRPC") ? "" : "grpc+"}unix://${egress.socket}`;
      const confused = await run(["member", "list", ...plain.quorateFlags, "--egress-proxy", otherMode]);
      assert.equal(confused.code, 4);
      assert.match(confused.stderr, /--mode=grpc/);
    });
  }
});

namespaceTest(
  "kube-apiserver runs behind a proxy that goes through Konnectivity, which outlasts the server",
  async () => {
    await using cluster = await startCluster({ size: 1, tls: true });
    await using egress = await startKonnectivity("gRPC on a socket");
    await cluster.network.blockDirect(gid, [cluster.members[0].host]);
    await using proxy = await startProxy(cluster, ["--egress-config", egress.configFile], { gid });
    await using api = await startApiserver({ etcdUrl: proxy.url, tls: cluster.tls });
    await assertWritesAndWatches(api, 10);

    await egress.server.kill();
    await until("the proxy to be unready", async () => (await proxy.admin("/readyz")).status === 503);
    assert.equal((await proxy.stop()).code, 0, proxy.log());
  },
);
