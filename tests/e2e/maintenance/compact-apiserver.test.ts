// @plan etcd=3.7 since=3.5 seconds=12 cores=0.55
import assert from "node:assert/strict";
import { startApiserver } from "../../rig/apiserver.ts";
import { startCluster } from "../../rig/cluster.ts";
import { EtcdClient } from "../../rig/client.ts";
import { spawnQuorate } from "../../rig/quorate.ts";
import { until } from "../../rig/wait.ts";

const CONFIGMAPS = "/api/v1/namespaces/default/configmaps";

Deno.test("two quorates and a kube-apiserver make one compaction an interval, and take over from each other", async () => {
  await using cluster = await startCluster({ size: 1, noFsync: true });
  using etcd = new EtcdClient(cluster.endpoints);
  using marks = await etcd.watch("compact_rev_key");
  const startedAt = performance.now();
  const compactor = () => spawnQuorate(["compact", "--every", "1s", ...cluster.quorateFlags]);
  await using first = compactor();
  await using second = compactor();
  // Whoever sets the mark first may keep it, so an API server that started sooner could make every compaction.
  await until("a compaction by one of the two", () => /compacted revision=\d+/.test(first.log() + second.log()));
  await using apiserver = await startApiserver({
    etcdUrl: cluster.endpoints,
    flags: ["--etcd-compaction-interval=1s"],
  });
  using watch = await apiserver.watch(CONFIGMAPS);
  let created = 0;
  const writeFor = (rounds: number) => {
    const wanted = marks.events.length + rounds;
    return until(`${rounds} more compactions`, async () => {
      const { status } = await apiserver.request("POST", CONFIGMAPS, { metadata: { name: `map-${created}` } });
      if (status === 201) created++;
      return marks.events.length >= wanted;
    }, { intervalMs: 100 });
  };

  await writeFor(5);
  // A slow machine makes fewer rounds, but only a broken protocol makes more.
  assert.ok(marks.events.length <= (performance.now() - startedAt) / 1000);
  await first.stop();
  await second.stop();
  await writeFor(2);

  await until("every event", () => watch.events.filter(({ type }) => type === "ADDED").length >= created);
  assert.equal(watch.closed, undefined);
  assert.deepEqual(watch.events.filter(({ type }) => type === "ERROR"), []);
  // On a slow machine the API server's own compaction may time out or be overtaken; neither comes from our key.
  assert.deepEqual(apiserver.log().split("\n").filter((line) => /future revision|^panic:/.test(line)), []);
  assert.ok(apiserver.child.running);

  await using third = compactor();
  await apiserver.stop();
  await third.waitForLog(/compacted revision=\d+/);
  const values = marks.events.map(({ value }) => Number(value));
  assert.equal(values[0], 0);
  assert.deepEqual(values, [...new Set(values)].sort((a, b) => a - b));
});
