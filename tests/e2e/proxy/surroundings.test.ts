// @plan etcd=3.7 seconds=42 cores=0.35
import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { tool } from "../../../scripts/tools/tool.ts";
import { freePort } from "../../rig/addresses.ts";
import { startCluster } from "../../rig/cluster.ts";
import { startDns } from "../../rig/dns.ts";
import { readText, startEcho } from "../../rig/echo.ts";
import { EtcdClient } from "../../rig/client.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { connectionsOf } from "../../rig/network.ts";
import { mustRun, spawn, tether } from "../../rig/process.ts";
import { startProxy } from "../../rig/proxy.ts";
import { memberInUse, waitAllHealthy } from "../../rig/proxy-view.ts";
import { quietWatch } from "../../rig/quiet.ts";
import { quorateBinary } from "../../rig/quorate.ts";
import { tempFolder } from "../../rig/temp.ts";
import { until } from "../../rig/wait.ts";

const env = { QUORATE_PRESET: "none" };

/** The proxy sees `file` in the place of one of the machine's, by a mount that is private to it. */
function spawnProxySeeing(file: string, place: string, flags: string[]) {
  const mount = ["--mount", "sh", "-c", `mount --bind "$0" ${place} && exec "$@"`, file];
  return spawn("unshare", [...mount, quorateBinary(), "proxy", ...flags], { env });
}

namespaceTest("a member stays in use while either of the probe's two connections loses its packets", async () => {
  await using cluster = await startCluster({ size: 3 });
  await using proxy = await startProxy(cluster, ["--failover-after", "2s", "--no-register"]);
  await waitAllHealthy(proxy, cluster.members);
  const victim = await memberInUse(proxy, cluster);
  const ports = await until("both connections", () => {
    const open = connectionsOf(proxy.pid, 2379).filter(({ host }) => host === victim.host);
    return open.length === 2 && open.map(({ fromPort }) => fromPort);
  });
  using watch = await quietWatch(proxy.url);
  assert.equal(watch.memberId, victim.id);
  const answers = () => proxy.metric("quorate_proxy_probe_duration_seconds_count", { url: victim.clientUrl });
  for (const port of ports) {
    await cluster.network.drop(`ip daddr ${victim.host} tcp sport ${port}`);
    const before = await answers();
    await until("three more answers", async () => watch.closed || await answers() >= before + 3);
    await cluster.network.heal();
    assert.equal(watch.closed, undefined, proxy.log());
  }
});

namespaceTest("new clients are served while the name server is silent", async () => {
  await using cluster = await startCluster({ size: 1, start: false });
  const [{ host }] = cluster.members;
  await cluster.members[0].start({ flags: ["--advertise-client-urls=http://etcd.test:2379"] });
  using _dns = await startDns(host, { srv: {}, a: { "etcd.test": host } });
  using folder = tempFolder();
  const address = `127.0.0.1:${freePort()}`;
  const resolver = folder.write("resolv.conf", `nameserver ${host}\noptions timeout:30\n`);
  const flags = ["--listen", address, "--endpoints", "etcd.test", "--state-dir", folder.path];
  await using proxy = spawnProxySeeing(resolver, "/etc/resolv.conf", flags);
  await proxy.waitForLog("member is healthy");
  await cluster.network.drop(`ip daddr ${host} udp dport 53`);
  await until("a look-up to be lost", () => cluster.network.dropped());
  using client = new EtcdClient(`http://${address}`);
  assert.ok(await client.put("key", "value") > 1);
});

Deno.test("the request of a client that gave up during an outage is not passed on afterwards", async () => {
  await using cluster = await startCluster({ size: 1 });
  await using proxy = await startProxy(cluster, ["--dial-timeout", "10m"]);
  await cluster.members[0].kill();
  await proxy.child.waitForLog("member is down");
  const client = await Deno.connect({ hostname: proxy.host, port: proxy.port });
  const body = JSON.stringify({ key: btoa("late"), value: btoa("value") });
  const head = `POST /v3/kv/put HTTP/1.1\r\nHost: etcd\r\nContent-Length: ${body.length}\r\n\r\n`;
  await client.write(new TextEncoder().encode(head + body));
  await until("the client to wait", async () => (await proxy.status()).connections === 1);
  client.close();
  await until("the client to be forgotten", async () => (await proxy.status()).connections === 0);
  await cluster.start();
  using etcd = new EtcdClient(proxy.url);
  assert.equal(await etcd.get("late"), undefined);
});

namespaceTest("a member that takes no new connection keeps its old clients, and new ones go elsewhere", async () => {
  await using cluster = await startCluster({ size: 3 });
  await using proxy = await startProxy(cluster, ["--failover-after", "500ms", "--dial-timeout", "10m"]);
  await waitAllHealthy(proxy, cluster.members);
  using old = await quietWatch(proxy.url);
  const victim = await memberInUse(proxy, cluster);
  await cluster.network.drop(`ip daddr ${victim.host} tcp dport 2379 tcp flags == syn`);
  using fresh = await quietWatch(proxy.url);
  assert.notEqual(fresh.memberId, victim.id);
  assert.equal(old.closed, undefined);
});

namespaceTest("a name that comes to mean another cluster gets no client", async () => {
  await using ours = await startCluster({ size: 1, start: false });
  await using foreign = await startCluster({ size: 1 });
  await ours.members[0].start({ flags: ["--advertise-client-urls=http://etcd.test:2379"] });
  using folder = tempFolder();
  const pointAt = (host: string) => folder.write("hosts", `${host} etcd.test\n`);
  const address = `127.0.0.1:${freePort()}`;
  const flags = ["--listen", address, "--endpoints", "etcd.test", "--state-dir", folder.path, "--dial-timeout", "2s"];
  await using proxy = spawnProxySeeing(pointAt(ours.members[0].host), "/etc/hosts", flags);
  await proxy.waitForLog("member is healthy");
  const reached = async () => {
    using client = new EtcdClient(`http://${address}`);
    return await client.memberId();
  };
  const before = await reached();
  pointAt(foreign.members[0].host);
  // Until the name has been looked up again, clients go on reaching the host that was vetted.
  assert.equal(await reached().catch(() => before), before);
  await proxy.waitForLog(`quorate adopt ${foreign.id}`);
  await assert.rejects(reached());
  pointAt(ours.members[0].host);
  assert.equal(await until("ours to be served again", reached, { detail: () => proxy.log() }), before);
});

Deno.test("a client that arrives as another cluster takes the port gets no answer from it", async () => {
  await using cluster = await startCluster({ size: 1 });
  const [member] = cluster.members;
  await using proxy = await startProxy(cluster, ["--dial-timeout", "1s"]);
  proxy.child.freeze();
  const clients = await Promise.all([1, 2, 3].map(() => Deno.connect({ hostname: proxy.host, port: proxy.port })));
  for (const client of clients) {
    await client.write(new TextEncoder().encode("GET /version HTTP/1.1\r\nHost: etcd\r\n\r\n"));
  }
  await member.wipe();
  await member.start({ flags: ["--initial-cluster-token=another"] });
  proxy.child.signal("SIGCONT");
  assert.deepEqual(await Promise.all(clients.map(readText)), [null, null, null]);
  for (const client of clients) client.close();
  await proxy.child.waitForLog("quorate adopt");
});

Deno.test("a log that nobody reads does not stop the relay", async () => {
  using echo = startEcho("e");
  using folder = tempFolder();
  await mustRun("mkfifo", [folder.file("log")]);
  const port = freePort();
  const flags = ["--listen", `127.0.0.1:${port}`, "--static", "--probe", "tcp", "--endpoints", echo.endpoint];
  // The pipe is opened for both ends and filled to its 64 KiB, so the proxy's first line already blocks.
  const script = 'exec 3<>"$0"; head -c 65536 /dev/zero >&3; exec "$@" 2>&3';
  await using proxy = spawn("sh", ["-c", script, folder.file("log"), quorateBinary(), "proxy", ...flags], { env });
  using client = await until("the proxy to listen", () => Deno.connect({ port }));
  assert.equal(await readText(client), "e\n");
  proxy.signal("SIGTERM");
  assert.equal((await proxy.exit).code, 0);
});

Deno.test("a state folder that becomes writable gets the state", async () => {
  await using cluster = await startCluster({ size: 1 });
  using folder = tempFolder();
  const obstacle = folder.write("state", "a file, not a folder");
  await using proxy = await startProxy(cluster, [], { stateDir: obstacle });
  await proxy.child.waitForLog("cannot write the state file");
  Deno.removeSync(obstacle);
  await until("the state file", () => Deno.readTextFileSync(`${obstacle}/state.json`).includes(cluster.id));
});

namespaceTest("a disk that never finishes the state file's write holds back no client", async () => {
  await using cluster = await startCluster({ size: 1 });
  using folder = tempFolder();
  // The first run of the offline build syncs files too.
  await mustRun(quorateBinary(), ["--version"]);
  const stalled = ["-f", "-o", "/dev/null", "-e", "trace=fsync", "-e", "inject=fsync:delay_enter=1000s"];
  const address = `127.0.0.1:${freePort()}`;
  const flags = ["--listen", address, "--state-dir", folder.path, "--cluster-id", cluster.id, ...cluster.quorateFlags];
  await using proxy = spawn(await tool("strace"), [...stalled, ...tether(), quorateBinary(), "proxy", ...flags], {
    env,
  });
  await proxy.waitFor("a write", () => cluster.etcdctl(["put", "key", "value"], { endpoints: [address] }));
  assert.ok(!existsSync(folder.file("state.json")));
});
