// @plan etcd=3.7 seconds=2 cores=0.55
import assert from "node:assert/strict";
import { startCluster } from "../../rig/cluster.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { run } from "../../rig/process.ts";

namespaceTest("one test's network fault spares another test's member of the same group", async () => {
  await using ours = await startCluster({ size: 1 });
  await using theirs = await startCluster({ size: 1 });
  const [member] = ours.members;
  const reachesPeerPort = async ({ host }: { host: string }) =>
    (await run("timeout", ["5", "bash", "-c", `: > /dev/tcp/${host}/2380`], { gid: member.gid })).code === 0;
  for (const fault of ["blackHole", "isolate"] as const) {
    await ours.network[fault](member);
    assert.ok(await reachesPeerPort(theirs.members[0]), fault);
    await ours.network.heal();
  }
});
