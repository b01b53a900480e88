// @plan etcd=3.7 seconds=41 cores=0.45
import assert from "node:assert/strict";
import { type Cluster, startCluster } from "../../rig/cluster.ts";
import { Network } from "../../rig/network.ts";
import { mustRun, spawn } from "../../rig/process.ts";
import { startProxy } from "../../rig/proxy.ts";
import { quorate } from "../../rig/quorate.ts";
import { until } from "../../rig/wait.ts";

/** With etcdutl's defaults, every member becomes a cluster of its own, and all have the same IDs. */
async function restoreApart(cluster: Cluster, env: Record<string, string>): Promise<void> {
  const snapshot = cluster.folder.file("all.db");
  await cluster.etcdctl(["snapshot", "save", snapshot], { member: cluster.members[0] });
  for (const member of cluster.members) await member.wipe();
  for (const member of cluster.members) {
    await mustRun(cluster.release.etcdutl ?? cluster.release.etcdctl, [
      "snapshot",
      "restore",
      snapshot,
      "--data-dir",
      member.dataDir,
    ]);
    await member.start({ env });
    await cluster.etcdctl(["put", "owner", member.name], { member });
  }
}

const ALIKE = { ETCD_NAME: "default", ETCD_ADVERTISE_CLIENT_URLS: "http://127.0.0.1:9", ETCD_INITIAL_CLUSTER: "" };

for (const [lists, env] of [["differ", {}], ["are the same", ALIKE]]) {
  Deno.test(`clusters with equal IDs, whose member lists ${lists}`, async (t) => {
    await using cluster = await startCluster({ size: 2, noFsync: true });
    await restoreApart(cluster, env);

    await t.step("are reported as split, and no command answers from one side", async () => {
      const commands = [["health", 3], ["kv get owner", 5], ["member list", 5], ["maintenance list", 5], [
        "compact --keep 0",
        5,
      ]];
      for (const [words, expected] of commands) {
        const { code, stdout, stderr } = await quorate([...words.split(" "), ...cluster.quorateFlags]);
        assert.equal(code, expected, `${words}: ${stderr}`);
        assert.match(stdout + stderr, /has split in two/);
      }
    });

    await t.step("are not failed over between, until the other is adopted", async () => {
      await using proxy = await startProxy(cluster);
      const status = async () => JSON.parse((await proxy.admin("/status")).body);
      const twin = await until(
        "a twin",
        async () => (await status()).members.find(({ state }) => state === "stranger"),
      );
      assert.match(twin.reason, /same member as .* but has other data/);
      const [other] = cluster.members.filter(({ clientUrl }) => clientUrl === twin.url);
      await cluster.members.find((member) => member !== other).kill();
      // A restart makes the proxy vet it afresh, with nobody left to contradict it.
      await other.kill();
      const stateOfTwin = async () => (await status()).members.find(({ url }) => url === twin.url).state;
      await until("it to be down", async () => await stateOfTwin() === "down");
      await other.start({ env });
      assert.equal(await until("a verdict", async () => /stranger|healthy/.exec(await stateOfTwin())?.[0]), "stranger");
      const adopt = /run: quorate (adopt \w+ --state-dir \S+)/.exec(twin.reason)[1];
      assert.equal((await quorate(adopt.split(" "))).code, 0);
      await until("it to be served", async () => await stateOfTwin() === "healthy");
    });
  });
}

Deno.test("a split is seen behind a login too", async () => {
  await using cluster = await startCluster({ size: 2, noFsync: true });
  await restoreApart(cluster, ALIKE);
  // One side's tokens then name an index that the other has not reached.
  for (let puts = 0; puts < 15; puts++) await cluster.etcdctl(["put", "more", "x"], { member: cluster.members[0] });
  for (const member of cluster.members) {
    for (const words of ["user add root:secret", "user grant-role root root", "auth enable"]) {
      await cluster.etcdctl(words.split(" "), { member });
    }
  }
  const login = ["--user", "root", "--password-file", cluster.folder.write("pw", "secret")];
  for (const endpoints of [cluster.endpoints, cluster.endpoints.toReversed()]) {
    const { code, stderr } = await quorate(["kv", "get", "owner", ...login, "--endpoints", endpoints.join()]);
    assert.deepEqual([code, /has split in two/.test(stderr)], [5, true], stderr);
  }
  await using proxy = await startProxy(cluster, login);
  await proxy.child.waitForLog("but has other data");
});

Deno.test("one cluster", async (t) => {
  await using cluster = await startCluster({ size: 4, noFsync: true });
  const run = (words, endpoints = cluster.endpoints) => quorate([...words.split(" "), "--endpoints", endpoints.join()]);

  await t.step("a member at two addresses is not taken for a split", async () => {
    await using proxy = await startProxy(cluster, ["--no-register"]);
    const { code, stdout } = await run("health", [proxy.url]);
    assert.equal(code, 0, stdout);
  });

  await t.step("a removal looks at it once for each step", async () => {
    const leader = await cluster.leader();
    const { code, stderr, json } = await run(`member remove ${leader.name} --live --json --log-level debug`);
    assert.equal(code, 0, stderr);
    assert.deepEqual(json().steps, ["reserve", "drain", "hand-over", "remove"]);
    // A young cluster makes etcd put the removal off, and each such wait ends in one more look.
    const count = (pattern) => stderr.match(pattern)?.length ?? 0;
    assert.equal(count(/looking at the cluster/g) - count(/not yet: /g), 4, stderr);
    await leader.kill();
    await cluster.refresh();
  });

  await t.step("a member that is promised to maintenance counts as down", async () => {
    const [promised, silent] = await cluster.followers();
    assert.equal((await run(`maintenance begin ${promised.name}`)).code, 0);
    const network = new Network();
    await network.blockClients(silent);
    const removal = await run(`member remove ${silent.name} --timeout 6s`).finally(() => network.heal());
    assert.equal(removal.code, 5, removal.stderr);
    assert.match(removal.stderr, new RegExp(`cannot be spared while ${promised.name} .* is reserved`));
    assert.equal((await cluster.refresh()).length, 3);
  });

  await t.step("any reservation can be cleared, even a leased one for a member that is yet to be added", async () => {
    const { clusterId } = (await run("member list --json")).json();
    const [lease] = /[\da-f]{16}/.exec((await cluster.etcdctl(["lease", "grant", "600"])).stdout);
    const record = JSON.stringify({ version: 1, clusterId, memberName: "newcomer" });
    await cluster.etcdctl(["put", "/quorate/v1/reservation", record, "--lease", lease]);
    assert.equal((await run("maintenance end newcomer --json")).json().changed, false);
    assert.equal((await run("maintenance end newcomer --force --json")).json().changed, true);
    assert.deepEqual((await run("maintenance list --json")).json().reservations, []);
  });

  await t.step("a proxy stops although its disk does not answer", async () => {
    const stateDir = cluster.folder.file("stalled");
    await using proxy = await startProxy(cluster, ["--state-dir", stateDir]);
    // The proxy looks for this file every second. Opening it blocks for 45 s, since its holder keeps a write lease.
    const hold = `$SIG{IO} = sub { warn "wanted" }; open F, ">", "new" and fcntl F, 1024, 1 or die $!;
      rename "new", "adopt.json"; sleep while 1`;
    await using holder = spawn("perl", ["-e", hold], { cwd: stateDir });
    await holder.waitForLog("wanted");
    assert.equal((await proxy.stop()).code, 0);
  });
});
