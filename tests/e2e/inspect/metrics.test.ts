// @plan etcd=3.7 seconds=8 cores=1
import assert from "node:assert/strict";
import { etcdRelease } from "../../../scripts/tools/etcd.ts";
import { tool } from "../../../scripts/tools/tool.ts";
import { EtcdClient } from "../../rig/client.ts";
import { startCluster } from "../../rig/cluster.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { startFleet } from "../../rig/nodes.ts";
import { mustRun } from "../../rig/process.ts";
import { quorate } from "../../rig/quorate.ts";
import { until } from "../../rig/wait.ts";

function valuesIn(text: string, series: string): number[] {
  return text.split("\n").filter((line) => line.startsWith(series)).map((line) => Number(line.split(" ").at(-1)));
}

Deno.test("metrics", async (t) => {
  // This release keeps its status for root, and has no quota in it.
  await using cluster = await startCluster({ size: 1, quotaBytes: 50_000_000, release: await etcdRelease("3.5") });
  const [member] = cluster.members;
  const metrics = async (...args: string[]) => {
    const { code, stdout, stderr } = await quorate(["metrics", ...cluster.quorateFlags, ...args]);
    assert.equal(code, 0, stderr);
    await mustRun(await tool("promtool"), ["check", "metrics"], { stdin: stdout });
    return { stderr, of: (series: string) => valuesIn(stdout, `quorate_${series}`) };
  };

  await t.step("a backup's age is absent until there is one, and a date in the future does not count", async () => {
    const before = await metrics();
    assert.deepEqual([before.of("backup_snapshots"), before.of("backup_age")], [[0], []]);
    assert.equal(
      (await quorate(["snapshot", "save", cluster.folder.file("backups"), ...cluster.quorateFlags])).code,
      0,
    );
    const stored = await cluster.etcdctl(["get", "--prefix", "--print-value-only", "/quorate/v1/snapshots/"]);
    const record = JSON.parse(stored.stdout);
    const future = JSON.stringify({ ...record, createdAt: "2999-01-01T00:00:00Z" });
    await cluster.etcdctl(["put", "/quorate/v1/snapshots/s3/0/future", future]);
    const { of } = await metrics();
    assert.deepEqual([of("backup_snapshots"), of("backup_newest")], [[1], [Date.parse(record.createdAt) / 1000]]);
    assert.equal(of("backup_age_seconds").length, 1);
  });

  await t.step(
    "a user with no role gets all but the backups, and one who may read the catalog gets those",
    async () => {
      using client = new EtcdClient(member.clientUrl);
      await client.setAlarm(member.id, "NOSPACE");
      await cluster.etcdctl(["user", "add", "watcher:secret"]);
      await cluster.enableAuth("root-secret");
      const login = ["--user", "watcher", "--password-file", cluster.folder.write("password", "secret")];
      const { of, stderr } = await metrics(...login);
      assert.deepEqual(of("member_quota_bytes"), [50_000_000]);
      assert.ok(of("member_db_size_bytes")[0] > 0);
      assert.deepEqual([of('cluster_alarm{alarm="NOSPACE"'), of('cluster_state{state="read-only"')], [[1], [1]]);
      assert.deepEqual(of("backup_"), [0]);
      assert.match(stderr, /the backups are left out/);
      await cluster.etcdctl(["role", "add", "watch"]);
      await cluster.etcdctl(["role", "grant-permission", "watch", "read", "--prefix", "/quorate/v1/snapshots/"]);
      await cluster.etcdctl(["user", "grant-role", "watcher", "watch"]);
      assert.deepEqual((await metrics(...login)).of("backup_snapshots"), [1]);
    },
  );

  await t.step("a cluster that is down has figures too", async () => {
    await member.kill();
    const { of } = await metrics();
    assert.deepEqual([of('cluster_state{state="unreachable"'), of("cluster_alarm"), of("backup_")], [[1], [], []]);
    assert.deepEqual(of("cluster_can_lose"), []);
  });
});

namespaceTest("a managed node has them on its admin port, and doctor names the node's own commands", async () => {
  await using fleet = await startFleet(2);
  const [a] = fleet.machines;
  for (const machine of fleet.machines) machine.up(fleet.machines, "--admin-listen", `${machine.host}:23791`);
  await fleet.waitHealthy(fleet.machines);
  const page = await until("both members' figures", async () => {
    const text = await (await fetch(`http://${a.host}:23791/metrics`)).text();
    return valuesIn(text, "quorate_member_quota_bytes").length === 2 && text;
  });
  assert.deepEqual([valuesIn(page, "quorate_proxy_ready"), valuesIn(page, "quorate_cluster_can_lose")], [[1], [0]]);
  assert.match(page, /^quorate_certificate_expiry_timestamp_seconds\{certificate="the certificate of cp2 /m);
  assert.match(page, /^quorate_backup_catalog_readable 1$/m);
  const { findings } = await a.expect(3, "doctor");
  assert.match(findings.find(({ check }) => check === "voters").remedy, /"quorate node up".*"quorate node leave"/);
});
