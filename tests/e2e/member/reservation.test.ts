// @plan etcd=3.7 seconds=14 cores=0.4
import assert from "node:assert/strict";
import { fill } from "../../rig/client.ts";
import { startCluster } from "../../rig/cluster.ts";
import { memberCommand, UNCHECKED } from "../../rig/member-command.ts";
import { quorate, spawnQuorate } from "../../rig/quorate.ts";
import { until } from "../../rig/wait.ts";

Deno.test("member changes take part in the reservation", async (t) => {
  await using cluster = await startCluster({ size: 5, flags: UNCHECKED, quotaBytes: 2_000_000, noFsync: true });
  const member = memberCommand(cluster);
  const [reserved, dead, retiring, last] = await cluster.followers();
  const fresh = await cluster.prepareMember();
  const asFresh = [fresh.name, "--peer-urls", fresh.peerUrl];
  const stored = async () => (await cluster.etcdctl(["get", "/quorate/v1/reservation"])).stdout;
  const begin = await quorate(["maintenance", "begin", reserved.name, "--holder", "ops", ...cluster.quorateFlags]);
  assert.equal(begin.code, 0, begin.stderr);

  await t.step("adding a voter needs it, and any other dead member goes without", async () => {
    await member(5, ["add", ...asFresh, "--voter", "--dry-run"], /reserved by ops/);
    await dead.kill();
    await member(0, ["remove", dead.name]);
    assert.match(await stored(), /ops/);
  });

  await t.step("a live member waits its turn, and the reserved one goes only by force", async () => {
    await using waiting = spawnQuorate(["member", "remove", retiring.name, "--live", ...cluster.quorateFlags]);
    await waiting.waitForLog(/waiting: .*reserved by ops/);
    await reserved.kill();
    await member(5, ["remove", reserved.name], /may only be rebooting/);
    await member(5, ["replace", reserved.name, "--name", ...asFresh], /may only be rebooting/);
    assert.equal((await cluster.refresh()).length, 4);
    await member(0, ["remove", reserved.name, "--force"], /forced: .*reserved by ops/);
    assert.equal((await waiting.exit).code, 0, waiting.log());
    assert.deepEqual([(await cluster.refresh(last)).length, await stored()], [2, ""]);
  });

  await t.step("under NOSPACE it cannot be taken", async () => {
    await until("the alarm", async () => {
      await fill(cluster, 1_000_000).catch(() => {});
      return (await cluster.etcdctl(["alarm", "list"])).stdout.includes("NOSPACE");
    });
    await member(9, ["add", ...asFresh, "--voter"], /recover nospace/);
    await member(9, ["remove", last.name, "--live"], /recover nospace/);
    await member(0, ["remove", last.name, "--live", "--force"]);
    assert.equal((await cluster.refresh(await cluster.leader())).length, 1);
  });
});
