// @plan etcd=3.7,3.4 seconds=7 cores=0.45
import assert from "node:assert/strict";
import { startCluster } from "../../rig/cluster.ts";
import { EtcdClient } from "../../rig/client.ts";
import { quorate, spawnQuorate } from "../../rig/quorate.ts";

Deno.test("compact --keep runs once, and keeps compact_rev_key true where it exists", async () => {
  await using cluster = await startCluster({ size: 1, noFsync: true });
  using etcd = new EtcdClient(cluster.endpoints);
  const compact = async (keep: number, ...flags: string[]) =>
    (await quorate(["compact", "--keep", `${keep}`, "--json", ...flags, ...cluster.quorateFlags])).json();
  const readAt = (revision: number) => etcd.get("key", revision);
  let revision = 0;
  for (let index = 0; index < 30; index++) revision = await etcd.put("key", `${index}`);

  assert.equal((await compact(1000)).changed, false);
  assert.equal((await compact(20, "--dry-run")).changed, true);
  await readAt(1);
  assert.equal((await compact(20)).compactedRevision, revision - 20);
  await readAt(revision - 20);
  await assert.rejects(readAt(revision - 21), /compacted/);
  assert.equal(await etcd.get("compact_rev_key"), undefined);

  revision = await etcd.put("compact_rev_key", "0");
  assert.equal((await compact(5)).compactKey, "updated");
  assert.equal(await etcd.get("compact_rev_key"), `${revision - 5}`);
  assert.equal((await compact(5)).changed, false);
  assert.equal((await compact(10)).changed, false);
  assert.equal(await etcd.get("compact_rev_key"), `${revision - 5}`);
});

Deno.test("compact --every takes up a renewed certificate, but never another cluster", async () => {
  await using cluster = await startCluster({ size: 1, tls: true, noFsync: true });
  const [member] = cluster.members;
  const issue = (days: number) => cluster.authority!.issue("compactor", { usage: "client", days });
  const { ca, cert, key } = await issue(1);
  const access = ["--endpoints", member.clientUrl, "--cacert", ca, "--cert", cert, "--key", key];
  await using compactor = spawnQuorate(["compact", "--every", "200ms", ...access]);
  await compactor.waitForLog("compacted");
  await issue(-1);
  await member.kill();
  await member.start();
  await compactor.waitForLog(/failed.*client certificate/);
  await issue(1);
  await compactor.waitForLog(/failed.*client certificate[^]*compacted revision/);

  await member.wipe();
  await member.start({ flags: ["--initial-cluster-token=restored"] });
  await compactor.waitForLog(/belongs to cluster .* restart this command/);
  assert.equal((await cluster.etcdctl(["get", "compact_rev_key"])).stdout, "");
});
