// @plan etcd=3.7 seconds=45 cores=0.45
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { freePort } from "../../rig/addresses.ts";
import { startCluster } from "../../rig/cluster.ts";
import { startEgress } from "../../rig/egress.ts";
import { EtcdClient, startGrpcWriter } from "../../rig/client.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { createAuthority } from "../../rig/pki.ts";
import { startProxy } from "../../rig/proxy.ts";
import { quorate, spawnQuorate } from "../../rig/quorate.ts";

const gid = 3128;

namespaceTest("commands through an egress proxy, with the direct route blocked", async (t) => {
  await using secure = await startCluster({ size: 1, tls: true });
  await using plain = await startCluster({ size: 1 });
  await using egress = await startEgress();
  const [member] = secure.members;
  await secure.network.blockDirect(gid, [member.host, plain.members[0].host]);
  const list = (flags: string[], env = {}) =>
    quorate(["member", "list", "--json", ...secure.quorateFlags, ...flags], { gid, env });

  for (const [way, flags] of Object.entries(egress.flags)) {
    await t.step(`over ${way}, to members with and without TLS`, async () => {
      for (const cluster of [secure, plain]) {
        const value = randomBytes(1_000_000);
        const access = [...cluster.quorateFlags, ...flags, "--timeout", "30s"];
        const put = await quorate(["kv", "put", "/large", ...access], { gid, stdin: value });
        assert.equal(put.code, 0, put.stderr);
        const got = await quorate(["kv", "get", "/large", ...access], { gid });
        assert.ok(value.equals(got.stdoutBytes), got.stderr);
      }
    });
  }

  await t.step("HTTPS_PROXY counts only with env, and NO_PROXY with it", async () => {
    const env = { HTTPS_PROXY: egress.url };
    const results = await Promise.all([
      list(["--egress-proxy", "env"], env),
      list([], env),
      list(["--egress-proxy", "env"], { ...env, NO_PROXY: `example.com, ${member.host}/24` }),
    ]);
    assert.deepEqual(results.map(({ code }) => code), [0, 4, 4]);
  });

  await t.step("the member's certificate is verified inside the tunnel", async () => {
    const other = await createAuthority(secure.folder.file("other"));
    const result = await list([...egress.flags.https, "--cacert", other.cert]);
    assert.equal(result.code, 7);
    assert.match(result.stderr, /not signed by the given CA/);
  });

  const failures: [string, string[], number, RegExp][] = [
    [
      "a port that it does not allow",
      [...egress.flags.http, "--endpoints", `${member.host}:2380`],
      7,
      /refused a tunnel.*403/,
    ],
    [
      "a member that it cannot reach",
      [...egress.flags.http, "--endpoints", secure.freeAddress()],
      4,
      /could not connect/,
    ],
    ["being down", ["--egress-proxy", `http://127.0.0.1:${freePort()}`], 4, /connection refused/],
    ["its unknown CA", egress.flags.https.slice(0, 2), 7, /--egress-cacert/],
  ];
  for (const [name, flags, code, message] of failures) {
    await t.step(`${name} is reported as the egress proxy's own`, async () => {
      const first = flags.includes("--endpoints") ? secure.tlsFlags : secure.quorateFlags;
      const result = await quorate(["member", "list", ...first, ...flags], { gid });
      assert.equal(result.code, code, result.stderr);
      assert.match(result.stderr, /the egress proxy https?:\/\/127.0.0.1/);
      assert.match(result.stderr, message);
    });
  }

  await t.step("its password comes from a variable, and is never shown", async () => {
    await using guarded = await startEgress(["BasicAuth operator open-sesame"]);
    const url = (password: string) => guarded.url.replace("//", `//operator:${password}@`);
    const results = await Promise.all([
      list([], { QUORATE_EGRESS_PROXY: url("open%2Dsesame") }),
      list([], { QUORATE_EGRESS_PROXY: url("wrong-sesame") }),
      list(["--egress-proxy", url("open-sesame")]),
    ]);
    assert.deepEqual(results.map(({ code }) => code), [0, 7, 2]);
    for (const { stdout, stderr } of results) assert.doesNotMatch(stdout + stderr, /sesame/);
  });
});

namespaceTest("the proxy and the member commands through an egress proxy, with the direct route blocked", async (t) => {
  await using cluster = await startCluster({ size: 2, tls: true, flags: ["--strict-reconfig-check=false"] });
  await using egress = await startEgress();
  const [m1, m2] = cluster.members.toSorted((a, b) => a.name.localeCompare(b.name));
  const m3 = await cluster.prepareMember();
  await cluster.network.blockDirect(gid, [m1.host, m2.host, m3.host]);
  const member = (args: string[], flags = egress.flags.http) =>
    quorate(["member", ...args, ...cluster.quorateFlags, ...flags], { gid });

  for (const way of ["http", "unix"] as const) {
    await t.step(`clients are relayed over ${way}`, async () => {
      await using proxy = await startProxy(cluster, egress.flags[way], { gid });
      await using writer = startGrpcWriter(proxy.url, { tls: cluster.tls });
      await writer.waitForWrites(5);
    });
  }

  await t.step("a member that it refuses is not taken for dead", async () => {
    const filter = cluster.folder.write("filter", `^${m2.host}$\n`);
    await using choosy = await startEgress([`Filter "${filter}"`]);
    const health = await quorate(["health", ...cluster.quorateFlags, ...choosy.flags.http], { gid });
    assert.match(health.stdout, /m2.*egress proxy .* refused a tunnel/);
    await cluster.moveLeader(m1);
    const removal = await member(["remove", "m2", "--allow-outage"], choosy.flags.http);
    assert.equal(removal.code, 5, removal.stderr);
    assert.match(removal.stderr, /may be up.*egress proxy .* refused a tunnel/);
    assert.equal((await cluster.refresh()).length, 2);
  });

  await t.step("a writer outlasts a replacement", async () => {
    await using proxy = await startProxy(cluster, egress.flags.https, { gid });
    await using writer = startGrpcWriter(proxy.url, { tls: cluster.tls });
    await writer.waitForWrites(5);
    // A CMD would inherit the group whose direct route is blocked, so etcd is started from here.
    const replace = ["member", "replace", "m1", "--force", "--name", "m3", "--peer-urls", m3.peerUrl];
    await using replacing = spawnQuorate([...replace, ...cluster.quorateFlags, ...egress.flags.http], { gid });
    await replacing.waitFor("the assignments", () => replacing.stdout().includes("ETCD_INITIAL_CLUSTER_STATE"));
    const assignments = [...replacing.stdout().matchAll(/^(\w+)="(.*)"$/gm)].map(([, name, value]) => [name, value]);
    await m3.start({ env: Object.fromEntries(assignments), wait: false });
    assert.equal((await replacing.exit).code, 0, replacing.log());
    assert.deepEqual((await cluster.refresh(m2)).map(({ name }) => name).sort(), ["m2", "m3"]);
    await writer.waitForWrites(20);
    await writer.stop();
    using client = new EtcdClient(m2.clientUrl, cluster.tls);
    assert.deepEqual(await writer.lostKeys(client), []);
  });
});
