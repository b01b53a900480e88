// @plan etcd=3.7,3.4 seconds=23 cores=0.4
import assert from "node:assert/strict";
import { existsSync, rmSync } from "node:fs";
import { join } from "node:path";
import { EtcdClient } from "../../rig/client.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { startFleet } from "../../rig/nodes.ts";

namespaceTest("a lone node", async (t) => {
  await using fleet = await startFleet(1);
  const [node] = fleet.machines;
  let clusterId;

  await t.step("makes its own token, and serves with no flags", async () => {
    node.start("--name", node.name);
    clusterId = await fleet.waitHealthy([node]);
    assert.equal(node.status().etcdVersion, fleet.release.version);
    assert.match(Deno.readTextFileSync(join(node.dir, "token")), /^Q1[\da-f]{64}\n$/);
    assert.doesNotMatch(node.log(), /for a majority of --peers/);
    using client = new EtcdClient(node.plainUrl);
    await client.put("key", "value");
  });

  await t.step("restarts with its data", async () => {
    assert.equal((await node.child.stop(30_000)).code, 0, node.log());
    node.start();
    assert.equal(await fleet.waitHealthy([node]), clusterId);
    using client = new EtcdClient(node.plainUrl);
    assert.equal(await client.get("key"), "value");
  });

  await t.step("does not found again once its data is gone", async () => {
    assert.equal((await node.child.stop(30_000)).code, 0, node.log());
    rmSync(join(node.dir, "etcd"), { recursive: true });
    node.start();
    await node.waitFor("waiting", /its data is gone/);
    assert.ok(!existsSync(join(node.dir, "etcd")));
  });

  await t.step("nor once its whole folder is gone, since only node up allows that", async () => {
    await node.wipe();
    node.start();
    await node.waitFor("waiting", /only when "quorate node up" tells it to/);
    assert.ok(!existsSync(join(node.dir, "etcd")));
  });
});
