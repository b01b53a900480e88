// @plan etcd=3.7,3.4 seconds=22 cores=0.4
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { isAtLeast } from "../../../lib/core/etcd-version.ts";
import { defaultEtcd } from "../../../scripts/tools/etcd.ts";
import { type Cluster, startCluster } from "../../rig/cluster.ts";
import { EtcdClient } from "../../rig/client.ts";
import { quorate } from "../../rig/quorate.ts";
import { until } from "../../rig/wait.ts";

const QUOTA_BYTES = 6_000_000;

async function fillUp(cluster: Cluster, keyFor: (index: number) => string): Promise<void> {
  using etcd = new EtcdClient((await cluster.leader()).clientUrl);
  let index = 0;
  await until(
    "the quota to fill",
    () =>
      etcd.put(keyFor(index++), randomBytes(50_000)).then(() => false, (error) => /space exceeded/.test(error.message)),
    { intervalMs: 1, timeoutMs: 120_000 },
  );
}

function operator(cluster: Cluster) {
  return async (code: number, ...args: string[]) => {
    const result = await quorate([...args, "--json", ...cluster.quorateFlags]);
    assert.equal(result.code, code, result.stderr);
    return result.json();
  };
}

const alarms = async (cluster: Cluster) => (await cluster.etcdctl(["alarm", "list"])).stdout.trim();

Deno.test("one command cures a cluster that is full of history, with a member down", async () => {
  await using cluster = await startCluster({ quotaBytes: QUOTA_BYTES, noFsync: true });
  const run = operator(cluster);
  const [down, reserved] = await cluster.followers();
  using etcd = new EtcdClient(reserved.clientUrl);
  await etcd.put("compact_rev_key", "0");
  await cluster.waitHealthy();
  await run(0, "maintenance", "begin", reserved.name, "--holder", "someone");
  await fillUp(cluster, () => "/churn");
  await etcd.setAlarm(down.id, "NOSPACE");

  assert.match((await run(5, "recover", "nospace")).error.message, /reserved by someone/);
  await cluster.etcdctl(["get", "/churn", "--rev", "5", "--keys-only"]);
  await run(0, "maintenance", "end", reserved.name, "--holder", "someone");
  await down.kill();
  assert.equal((await run(0, "recover", "nospace", "--dry-run")).changed, true);
  assert.match(await alarms(cluster), /NOSPACE/);

  const cure = await run(0, "recover", "nospace");
  assert.equal(cure.clusterId, cluster.id);
  assert.ok(cure.disarmed.includes(down.id));
  for (const { id, result, sizeAfter } of cure.members) {
    assert.ok(id === down.id ? result === "skipped" : sizeAfter < QUOTA_BYTES / 10, JSON.stringify(cure));
  }
  assert.equal(await alarms(cluster), "");
  assert.equal(await etcd.get("compact_rev_key"), `${cure.compactedRevision}`);
  assert.deepEqual(await etcd.range("/quorate/"), []);
  await etcd.put("/after", "x");
  assert.equal((await run(0, "recover", "nospace")).changed, false);
});

// Debian's 3.4 has no gRPC-only port, and from 3.6 the quota is in the status.
const { version } = await defaultEtcd();
for (const grpcOnly of isAtLeast(version, "3.5") ? [false, true] : [false]) {
  Deno.test(`live data is reported, and cured once deleted${grpcOnly ? ", on a gRPC-only port" : ""}`, async () => {
    await using cluster = await startCluster({ size: 1, quotaBytes: QUOTA_BYTES, noFsync: true, grpcOnly });
    const run = operator(cluster);
    await fillUp(cluster, (index) => `/registry/${index % 10 ? "events" : "pods"}/default/${index}`);
    // Free pages were part of what filled it. Without them, it is still over a lower quota.
    await cluster.members[0].stop();
    await cluster.members[0].start({ flags: [`--quota-backend-bytes=${QUOTA_BYTES / 2}`], wait: false });
    await until("reads", () => cluster.etcdctl(["get", "any"]));

    const { error } = await run(9, "recover", "nospace");
    const [events, pods] = error.largestPrefixes;
    assert.deepEqual([events.prefix, pods.prefix], ["/registry/events/", "/registry/pods/"]);
    assert.equal(error.quota, grpcOnly && !isAtLeast(version, "3.6") ? undefined : QUOTA_BYTES / 2);
    assert.match(error.message, /"\/registry\/events\/"/);
    assert.match(await alarms(cluster), /NOSPACE/);

    await run(0, "kv", "delete", events.prefix, "--recursive", "--expect-count", `${events.keys}`);
    await cluster.etcdctl(["alarm", "disarm"]);
    await run(0, "recover", "nospace");
    await cluster.etcdctl(["put", "/after", "x"]);
    assert.equal((await run(0, "kv", "list", pods.prefix, "--count")).count, pods.keys);
  });
}

Deno.test("a CORRUPT alarm is never disarmed", async () => {
  await using cluster = await startCluster({ size: 1 });
  using etcd = new EtcdClient(cluster.endpoints);
  for (const alarm of ["NOSPACE", "CORRUPT"] as const) await etcd.setAlarm(cluster.members[0].id, alarm);
  assert.match((await operator(cluster)(9, "recover", "nospace", "--force")).error.message, /CORRUPT/);
  assert.match(await alarms(cluster), /CORRUPT/);
});
