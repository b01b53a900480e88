import assert from "node:assert/strict";
import { startCluster } from "../../rig/cluster.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { quorate } from "../../rig/quorate.ts";

namespaceTest("the plan for lost quorum names the survivor with the last write, and works", async () => {
  await using cluster = await startCluster({ size: 4 });
  const plan = (...flags: string[]) => quorate(["recover", "plan", ...flags, ...cluster.quorateFlags]);
  const refused = await plan();
  assert.deepEqual([refused.code, refused.stdout], [5, ""]);

  const leader = await cluster.leader();
  const [behind, ahead, other] = await cluster.followers();
  await cluster.network.isolate(behind);
  await cluster.etcdctl(["put", "last", "write"], { member: ahead });
  await leader.kill();
  await other.kill();

  const { seedId, survivors, silent } = (await plan("--json")).json();
  assert.equal(seedId, ahead.id);
  const ids = (members: { id: string }[]) => members.map(({ id }) => id);
  assert.deepEqual(ids(survivors), [ahead.id, behind.id]);
  assert.deepEqual(ids(silent).sort(), [leader.id, other.id].sort());
  assert.match((await plan()).stdout, new RegExp(`On ${ahead.name} .*--force-new-cluster`));

  await behind.kill();
  await ahead.kill();
  await ahead.start({ flags: ["--force-new-cluster"] });
  assert.equal((await cluster.etcdctl(["get", "last"], { member: ahead })).stdout, "last\nwrite\n");
  assert.equal((await plan()).code, 5);
});
