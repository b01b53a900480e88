// @plan etcd=3.7,3.5 seconds=33 cores=0.35
import assert from "node:assert/strict";
import { startCluster } from "../../rig/cluster.ts";
import { EtcdClient, fill } from "../../rig/client.ts";
import { type RunningProxy, startProxy } from "../../rig/proxy.ts";
import { waitAllHealthy, waitForState } from "../../rig/proxy-view.ts";
import { tempFolder } from "../../rig/temp.ts";
import { until } from "../../rig/wait.ts";

const QUICK = ["--probe-interval", "20ms", "--no-register"];

/** Keeps a client connected until many more probes have passed. */
async function probeAWhile(proxy: RunningProxy, client: EtcdClient) {
  await client.memberId();
  const passed = () => proxy.metric("quorate_proxy_probe_duration_seconds_count");
  const before = await passed();
  await until("more probes", async () => await passed() > before + 30, { detail: () => proxy.log() });
  assert.equal((await proxy.admin("/readyz")).status, 200);
}

/** etcd also logs any request that a busy machine made slow. */
const complaints = (log: string) =>
  log.split("\n").filter((line) =>
    line !== "" && !/took too long|trace\[|slow fdatasync|sync duration|to execute/.test(line)
  ).slice(0, 3);

for (const tls of [false, true]) {
  Deno.test(`with authentication on, ${tls ? "over TLS" : "in plain text"}`, async (t) => {
    await using cluster = await startCluster({ size: 1, tls, flags: ["--bcrypt-cost=4"] });
    using folder = tempFolder();
    const [member] = cluster.members;
    await cluster.etcdctl(["user", "add", "limited:limited-secret"]);
    // etcd logs every request from a certificate whose name is not a user.
    await cluster.etcdctl(["user", "add", "nobody:unused"]);
    await cluster.enableAuth("root-secret");
    const nobody = await cluster.authority?.issue("nobody", { commonName: "nobody", usage: "client" });
    const way = [
      "--endpoints",
      member.clientUrl,
      ...nobody ? ["--cacert", nobody.ca, "--cert", nobody.cert, "--key", nobody.key] : [],
    ];
    const login = (
      user: string,
      password: string,
    ) => ["--user", user, "--password-file", folder.write(password, `${password}\r\n`)];
    const logins = {
      "no credentials": [],
      "a user with no role": login("limited", "limited-secret"),
      "root": login("root", "root-secret"),
      "a wrong password": login("root", "wrong-secret"),
    };
    for (const [name, flags] of Object.entries(logins)) {
      await t.step(name, async () => {
        await using proxy = await startProxy([...way, ...flags], QUICK);
        using client = new EtcdClient(proxy.url, cluster.tls, tls ? {} : { user: "root", password: "root-secret" });
        await probeAWhile(proxy, client);
        const logged = member.log().length;
        await probeAWhile(proxy, client);
        assert.deepEqual(complaints(member.log().slice(logged)), []);
        assert.equal((await proxy.status()).clusterId, cluster.id);
        assert.doesNotMatch(proxy.log(), /-secret/);
        assert.equal(/credentials are missing or refused/.test(proxy.log()), name !== "root");
      });
    }
  });
}

Deno.test("a full cluster is healthy, and probes add nothing to etcd's log", async () => {
  await using cluster = await startCluster({ size: 1, tls: true, quotaBytes: 1_000_000 });
  const [member] = cluster.members;
  await until(
    "the quota to fill",
    () => fill(cluster, 1_000_000).then(() => false, (error) => /space exceeded/.test(String(error))),
  );
  await until("the alarm", async () => /NOSPACE/.test((await cluster.etcdctl(["alarm", "list"])).stdout));
  await using proxy = await startProxy(cluster, ["--probe-interval", "20ms"]);
  using client = new EtcdClient(proxy.url, cluster.tls);
  await probeAWhile(proxy, client);
  const logged = member.log().length;
  await probeAWhile(proxy, client);
  assert.deepEqual(complaints(member.log().slice(logged)), []);
  const range = { grpc_service: "etcdserverpb.KV", grpc_method: "Range", grpc_type: "unary" };
  assert.ok(await proxy.metric("grpc_client_handled_total", { ...range, grpc_code: "OK" }) >= 60);
  for (const name of ["started", "msg_sent", "msg_received"]) {
    assert.ok(await proxy.metric(`grpc_client_${name}_total`, range) >= 60);
  }
});

Deno.test("TLS files are read again when they change", async () => {
  await using cluster = await startCluster({ size: 1, tls: true });
  using folder = tempFolder();
  const [member] = cluster.members;
  const expired = await cluster.authority!.issue("expired", { usage: "client", days: -1 });
  const renewed = await cluster.authority!.issue("renewed", {
    usage: "client",
    keyType: "rsa",
    keyFormat: "traditional",
  });
  const install = (name: "cert" | "key", from: typeof expired) => folder.write(name, Deno.readTextFileSync(from[name]));
  const files = ["--cacert", expired.ca, "--cert", install("cert", expired), "--key", install("key", expired)];
  // No member's certificate covers this address.
  await using proxy = await startProxy(["--endpoints", member.host, ...files], [], {
    wait: "healthz",
    host: "127.0.0.77",
  });
  await proxy.child.waitForLog("client certificate");
  assert.equal((await proxy.admin("/readyz")).status, 503);

  install("cert", renewed);
  await proxy.child.waitForLog("keeping the last good TLS files");
  install("key", renewed);
  await waitAllHealthy(proxy, cluster.members);
  await proxy.child.waitForLog(/does not cover the address that clients dial.* member=m1 .*address=127.0.0.77/);

  install("key", expired);
  await member.stop();
  await waitForState(proxy, member.clientUrl, "down");
  await member.start();
  await waitAllHealthy(proxy, cluster.members);
  install("key", renewed);
  proxy.child.signal("SIGHUP");
  await proxy.child.waitForLog("the TLS files have not changed");
});
