// @plan etcd=3.7,3.4 seconds=60 cores=0.45
import assert from "node:assert/strict";
import { dirname } from "node:path";
import { startApiserver } from "../../rig/apiserver.ts";
import { type Cluster, startCluster } from "../../rig/cluster.ts";
import { EtcdClient, fill, startGrpcWriter } from "../../rig/client.ts";
import { mustRun } from "../../rig/process.ts";
import { startProxy } from "../../rig/proxy.ts";
import { quorate, quorateBinary } from "../../rig/quorate.ts";
import { snapshot, withRestoreTool } from "../../rig/snapshots.ts";
import { tempFolder } from "../../rig/temp.ts";
import { until } from "../../rig/wait.ts";

/** Runs a printed command in a shell, as an operator would. */
function paste(cluster: Cluster, line: string, variables: Record<string, string> = {}) {
  const PATH = `${dirname(quorateBinary())}:${withRestoreTool(cluster).env.PATH}:/usr/bin:/bin`;
  return mustRun("sh", ["-c", line], { env: { PATH, QUORATE_PRESET: "none", ...variables } });
}

async function everything(cluster: Cluster, revision: number): Promise<unknown[]> {
  const { stdout } = await cluster.etcdctl(["get", "", "--prefix", "-w=json", `--rev=${revision}`]);
  return JSON.parse(stdout).kvs;
}

Deno.test("a destroyed cluster comes back by the printed commands, with its proxy and its apiserver", async () => {
  await using cluster = await startCluster({ tls: true, noFsync: true });
  using folder = tempFolder();
  await using proxy = await startProxy(cluster, ["--no-register"]);
  // This Kubernetes is too new for etcd 3.4, the only one that has no etcdutl.
  await using apiserver = cluster.release.etcdutl && await startApiserver({ etcdUrl: proxy.url, tls: cluster.tls });
  const configMaps = "/api/v1/namespaces/default/configmaps";
  const create = (name: string) =>
    until(name, async () => {
      const reply = await apiserver!.request("POST", configMaps, { metadata: { name }, data: { name } });
      return reply.status === 201 && reply.body;
    });
  const before = apiserver && await create("before");

  await using writer = startGrpcWriter(proxy.url, { tls: cluster.tls, pauseMs: 1 });
  await writer.waitForWrites(50);
  const acknowledged = writer.acknowledged.map(({ key }) => key);
  const saved = (await snapshot(["save", folder.file("it's here"), "--compress", ...cluster.quorateFlags])).json();
  await writer.waitForWrites(20);
  await writer.stop();
  const expected = await everything(cluster, saved.revision);
  if (apiserver) await create("after");
  await apiserver?.stop();
  const oldId = cluster.id;
  await Promise.all(cluster.members.map((member) => member.wipe()));

  // The printed commands name one folder, as on real nodes; here each result is then moved to its member.
  const dataDir = folder.file("data");
  const [first, ...others] = cluster.members;
  const args = ["snapshot", "restore", "--latest", dirname(saved.place), "--data-dir", dataDir, "--name", first.name];
  const { stdout, stderr, code } = await quorate(args, withRestoreTool(cluster));
  assert.equal(code, 0, stderr);
  Deno.renameSync(dataDir, first.dataDir);
  const newId = /new cluster ID is (\w+)/.exec(stdout)![1];
  const printed = (start: string) => stdout.split("\n").filter((line) => line.trim().startsWith(`quorate ${start}`));
  for (const [index, line] of printed("snapshot restore").entries()) {
    assert.match((await paste(cluster, line)).stdout, new RegExp(`ID is ${newId}`));
    Deno.renameSync(dataDir, others[index].dataDir);
  }
  await cluster.start();
  assert.deepEqual([cluster.id, cluster.id === oldId], [newId, false]);
  assert.deepEqual(await everything(cluster, 0), expected);

  await proxy.child.waitForLog(`adopt ${newId}`);
  await paste(cluster, printed("adopt")[0], { QUORATE_STATE_DIR: proxy.stateDir });
  await until("the proxy to serve", async () => (await proxy.admin("/readyz")).status === 200);
  using client = new EtcdClient(proxy.url, cluster.tls);
  for (const key of acknowledged) assert.notEqual(await client.get(key), undefined, key);
  await snapshot(["reconcile", dirname(saved.place), ...cluster.quorateFlags]);
  assert.equal((await snapshot(["list", ...cluster.quorateFlags])).json().snapshots[0].place, saved.place);

  const stale = await cluster.etcdctl(["get", "x", `--rev=${saved.revision}`], { check: false });
  assert.match(stale.stderr, /compacted/);
  if (!apiserver) return;
  await apiserver.start();
  assert.deepEqual((await apiserver.request("GET", `${configMaps}/before`)).body, before);
  assert.equal((await apiserver.request("GET", `${configMaps}/after`)).status, 404);
  assert.ok(Number((await create("later")).metadata.resourceVersion) > 1_000_000_000);
});

for (const size of [1, 3]) {
  Deno.test(`the same snapshot, restored again and again into ${size}, never takes the revision back`, async () => {
    await using cluster = await startCluster({ size, noFsync: true });
    const put = async () => (await cluster.etcdctl(["put", "key", "value", "-w=json"])).json().header.revision;
    const { place } = (await snapshot(["save", cluster.folder.file("backups"), ...cluster.quorateFlags])).json();
    const restore = ({ dataDir, name }) =>
      snapshot(["restore", place, "--data-dir", dataDir, "--name", name], 0, withRestoreTool(cluster));
    const save = () => snapshot(["save", dirname(place), ...cluster.quorateFlags]);
    const rounds = { "the same folder": "", "another folder": "-new", "a new machine": "-machine/data" };
    for (const [where, ending] of [["the first time", ""], ...Object.entries(rounds)]) {
      const before = [await put(), await put(), await put()].at(-1);
      // A new machine has no note of the earlier restores. Several need a later backup to learn of those.
      const late = where === "a new machine" && size > 1 ? cluster.members.at(-1) : undefined;
      if (late) await save();
      for (const member of cluster.members) {
        await member.wipe();
        member.dataDir += ending;
      }
      const early = cluster.members.filter((member) => member !== late);
      for (const member of early) await restore(member);
      for (const member of early) await member.start({ wait: false });
      await cluster.waitHealthy();
      assert.ok(await put() > before, where);
      if (!late) continue;
      // The others' first backup must not make it take this for yet another restore.
      const { clusterId } = (await save()).json();
      assert.equal((await restore(late)).json().clusterId, clusterId);
      await late.start();
    }
  });
}

Deno.test("under NOSPACE and with a login a save succeeds, and the printed cure works after its restore", async () => {
  await using cluster = await startCluster({
    size: 1,
    noFsync: true,
    quotaBytes: 4_000_000,
    flags: ["--bcrypt-cost=4"],
  });
  using folder = tempFolder();
  const [member] = cluster.members;
  await cluster.enableAuth("secret");
  const login = {
    QUORATE_ENDPOINTS: member.clientUrl,
    QUORATE_USER: "root",
    QUORATE_PASSWORD_FILE: folder.write("pw", "secret"),
  };
  await until(
    "NOSPACE",
    () => fill(cluster, 1_000_000).then(() => false, (error) => /space exceeded/.test(error.message)),
  );
  await snapshot(["save", folder.file("backups"), ...cluster.quorateFlags], 7);
  const saved = (await snapshot(["save", folder.file("backups")], 0, { env: login })).json();
  assert.equal(saved.catalogued, false);

  await member.wipe();
  const restored = (await snapshot(["restore", saved.place, "--data-dir", member.dataDir], 0, withRestoreTool(cluster)))
    .json();
  assert.deepEqual(restored.alarms, ["NOSPACE"]);
  await member.start({ wait: false });
  await until("the alarm", async () => /NOSPACE/.test((await cluster.etcdctl(["alarm", "list"])).stdout));
  await paste(cluster, restored.steps.at(-1).commands[0], login);
  await cluster.etcdctl(["put", "writable", "again"]);
});
