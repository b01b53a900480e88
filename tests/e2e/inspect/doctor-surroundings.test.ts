// @plan etcd=3.7,3.5 since=3.5 seconds=20 cores=0.35
import assert from "node:assert/strict";
import { isAtLeast, knownFaults, seriesOf } from "../../../lib/core/etcd-version.ts";
import { defaultEtcd, etcdRelease } from "../../../scripts/tools/etcd.ts";
import { startCluster } from "../../rig/cluster.ts";
import { startProxy } from "../../rig/proxy.ts";
import { quorate } from "../../rig/quorate.ts";
import { until } from "../../rig/wait.ts";

Deno.test("doctor where the client port serves only gRPC", async (t) => {
  await using cluster = await startCluster({ size: 1, tls: true, grpcOnly: true });
  const doctor = (...args: string[]) => quorate(["doctor", "--skip", "versions", ...cluster.quorateFlags, ...args]);

  const tellsQuota = isAtLeast(cluster.release.version, "3.6");

  await t.step(
    tellsQuota ? "the quota is in the status" : "an unknown quota is a finding, until it is given",
    async () => {
      const unknown = await doctor("--skip", "restore-tool");
      if (tellsQuota) return assert.equal(unknown.code, 0, unknown.stdout);
      assert.equal(unknown.code, 3);
      assert.match(
        unknown.stdout,
        /^quota: could not check the quota of m1 .*\n {2}what to do: .*--quota.*\n1 finding; passed/,
      );
      assert.equal((await doctor("--skip", "restore-tool", "--quota", "2GiB")).code, 0);
    },
  );

  await t.step("under k3s the quota comes from its files, and no restore tool is needed", async () => {
    const k3s = ["--preset", "k3s", "--preset-dir", cluster.folder.file("k3s"), "--json"];
    cluster.folder.write("k3s/server/db/etcd/config", "name: m1\n");
    assert.deepEqual((await doctor(...k3s)).json().findings, []);
    cluster.folder.write("k3s/server/db/etcd/config", "name: m1\nquota-backend-bytes: 10000\n");
    assert.match((await doctor(...k3s)).json().findings[0]?.message ?? "none", tellsQuota ? /none/ : /quota of 10 kB/);
  });

  await t.step("the cluster's version comes from the members' own", async () => {
    const { stdout } = await quorate(["status", ...cluster.quorateFlags]);
    assert.ok(stdout.includes(`the cluster's version is ${seriesOf(cluster.release.version)}\n`), stdout);
  });

  await t.step("a node with no restore tool is told what to install", async () => {
    const args = ["doctor", "--json", "--skip", "versions", "--quota", "2GiB", ...cluster.quorateFlags];
    const result = await quorate(args, { env: { PATH: cluster.folder.path } });
    const [{ check, remedy }] = result.json().findings;
    assert.deepEqual([result.code, check], [3, "restore-tool"]);
    assert.match(remedy, /install etcdutl/);
  });
});

Deno.test("doctor in the middle of an upgrade finds the skew, and each release's known faults", async () => {
  const from = {
    "3.7": await etcdRelease("3.6"),
    "3.6": await etcdRelease("3.5"),
    "3.5": await etcdRelease("3.4"),
  }[seriesOf((await defaultEtcd()).version)];
  await using cluster = await startCluster({ size: 3, release: from });
  await cluster.etcdctl(["put", "/key", "value"]);
  const [upgraded] = await cluster.followers();
  await upgraded.stop();
  upgraded.release = await defaultEtcd();
  await upgraded.start();
  const { findings } = (await quorate(["doctor", "--json", "--skip", "restore-tool", ...cluster.quorateFlags])).json();
  assert.deepEqual(
    findings.slice(1).map(({ message }) => message).sort(),
    [from, upgraded.release].flatMap(({ version }) => knownFaults(version)?.message ?? []).sort(),
  );
  assert.ok(findings[0].message.includes(`${upgraded.release.version} on ${upgraded.name} (${upgraded.id})`));

  const clusterVersion = async () =>
    (await quorate(["status", "--json", ...cluster.quorateFlags])).json().clusterVersion;
  assert.equal(await clusterVersion(), seriesOf(from.version));
  for (const member of cluster.members.filter((member) => member !== upgraded)) {
    await member.kill();
    member.release = upgraded.release;
    await member.start();
  }
  await until(
    "the cluster's version to rise",
    async () => await clusterVersion() === seriesOf(upgraded.release.version),
  );
});

Deno.test("doctor warns of simple tokens, but only behind a proxy", async () => {
  await using cluster = await startCluster({ size: 1, flags: ["--bcrypt-cost=4"] });
  await cluster.enableAuth("secret");
  const login = ["--user", "root", "--password-file", cluster.folder.write("password", "secret")];
  const warnings = async () =>
    (await quorate(["doctor", "--json", ...login, ...cluster.quorateFlags])).json().warnings.join();
  assert.equal(await warnings(), "");
  await using _proxy = await startProxy(cluster, login);
  await until("the warning", async () => /simple tokens.*--auth-token jwt/.test(await warnings()));
});
