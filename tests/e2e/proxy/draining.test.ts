// @plan etcd=3.7 seconds=51 cores=0.5
import assert from "node:assert/strict";
import { startCluster } from "../../rig/cluster.ts";
import { EtcdClient, startGrpcWriter } from "../../rig/client.ts";
import { run as runProgram } from "../../rig/process.ts";
import { memberInUse, waitAllHealthy } from "../../rig/proxy-view.ts";
import { startProxy } from "../../rig/proxy.ts";
import { quietWatch } from "../../rig/quiet.ts";
import { quorate } from "../../rig/quorate.ts";
import { until } from "../../rig/wait.ts";

const PROXIES = "/quorate/v1/proxies/";

Deno.test("maintenance drains every proxy", async (t) => {
  await using cluster = await startCluster({ size: 3, tls: true, noFsync: true });
  await using proxy = await startProxy(cluster);
  await using other = await startProxy(cluster);
  await using unlisted = await startProxy(cluster, ["--no-register"]);
  using etcd = new EtcdClient(cluster.endpoints, cluster.tls);
  const run = async (words) => {
    const result = await quorate([...words.split(" "), "--json", ...cluster.quorateFlags]);
    assert.equal(result.code, 0, result.stderr);
    return result;
  };
  const registered = (count) => until(`${count} proxies`, async () => (await etcd.range(PROXIES)).length === count);
  const drainCuts = () =>
    Promise.all(["drained", "drain-deadline"].map((reason) => proxy.metric("quorate_proxy_cuts_total", { reason })));
  for (const each of [proxy, other, unlisted]) await waitAllHealthy(each, cluster.members);
  await registered(2);

  await t.step("entries that somebody has deleted are written again", async () => {
    for (let time = 0; time < 2; time++) await etcd.deletePrefix("/").then(() => registered(2));
  });

  await t.step("an idle fleet renews its leases without a write", async () => {
    const before = await etcd.range(PROXIES);
    const renewals = async () =>
      (await Promise.all(cluster.members.map((m) => m.metric("etcd_debugging_lease_renewed_total"))))
        .reduce((sum, count) => sum + count);
    const start = await renewals();
    await until("two more renewals", async () => await renewals() >= start + 2);
    assert.deepEqual(await etcd.range(PROXIES), before);
  });

  await t.step("when begin returns, the clients have left the member", async () => {
    const member = await memberInUse(proxy, cluster);
    await cluster.moveLeader(member);
    using watch = await quietWatch(proxy.url, cluster.tls);
    await using writer = startGrpcWriter(proxy.url, { tls: cluster.tls });
    await writer.waitForWrites(3);
    const begun = (await run(`maintenance begin ${member.name}`)).json();
    assert.deepEqual([begun.proxies.acknowledged.length, begun.proxies.silent], [2, []]);
    assert.notEqual(begun.leaderMovedTo, null);
    assert.ok(watch.closed);
    using later = await quietWatch(proxy.url, cluster.tls);
    assert.notEqual(later.memberId, member.id);
    await writer.waitForWrites(3);
    assert.deepEqual(await writer.lostKeys(etcd), []);
    await run(`maintenance end ${member.name}`);
    await proxy.child.waitForLog("no longer drained");
  });

  await t.step("a connection is closed at a quiet moment, and not at the deadline", async () => {
    const member = await memberInUse(proxy, cluster);
    const [quiet, late] = await drainCuts();
    using _watch = await quietWatch(proxy.url, cluster.tls);
    await run(`maintenance begin ${member.name}`);
    assert.deepEqual(await drainCuts(), [quiet + 1, late]);
    await run(`maintenance end ${member.name}`);
  });

  await t.step("before a restart, a busy TLS connection is left to etcd's own goodbye", async () => {
    using client = new EtcdClient(proxy.url, cluster.tls);
    await client.status();
    const member = await memberInUse(proxy, cluster);
    const before = await drainCuts();
    client.repeat({ op: "get", key: "busy" }, 2, 60_000).catch(() => {});
    await run(`maintenance begin ${member.name}`);
    assert.deepEqual(await drainCuts(), before);
    await run(`maintenance end ${member.name}`);
  });

  await t.step("a proxy that starts under a mark sends no client to that member", async () => {
    await run("maintenance begin m1");
    // Clients wait for the marks only briefly, which a busy machine may miss.
    await until("such a start", async () => {
      await using late = await startProxy(cluster, ["--balance", "spread", "--no-register"], { wait: "none" });
      using clients = new DisposableStack();
      const dial = async () => clients.use(await Deno.connect({ hostname: late.host, port: late.port }));
      await until("it to listen", dial, { intervalMs: 1 });
      for (let count = 1; count < 6; count++) await dial();
      await late.child.waitForLog("member is drained");
      return /member is drained.*connections=0/.test(late.log());
    });
    await run("maintenance end m1");
  });

  await t.step("a proxy that does not register still follows the mark", async () => {
    const member = await memberInUse(unlisted, cluster);
    await run(`maintenance begin ${member.name}`);
    await until("it to move on", async () => await memberInUse(unlisted, cluster) !== member);
    await run(`maintenance end ${member.name}`);
  });

  await t.step("proxies acknowledge the hold around a hand-over, which then ends", async () => {
    using events = await etcd.watch("/quorate/v1/hold");
    // After a restore, an old acknowledgement may be above every revision.
    await etcd.put(`${PROXIES}old`, '{"version":1,"host":"node-8","holdAck":1000000}');
    const moved = await run(`leader --move-off ${(await cluster.leader()).name}`).finally(() =>
      etcd.deletePrefix(`${PROXIES}old`)
    );
    assert.match(moved.stderr, /node-8 .* did not answer/);
    await until("the hold to end", () => events.events.at(-1)?.type === "DELETE");
    const acks = (await etcd.range(PROXIES)).map(({ value }) => JSON.parse(value).holdAck);
    assert.ok(acks.includes(events.events.at(-2).revision), JSON.stringify(acks));
  });

  await t.step("a proxy that does not answer is named", async () => {
    await etcd.put(`${PROXIES}mute`, '{"version":1,"host":"node-9","listens":["127.0.0.1:23790"]}');
    const result = await run("maintenance begin m1").finally(() => etcd.deletePrefix(`${PROXIES}mute`));
    assert.match(result.stderr, /node-9 .* did not answer/);
    assert.deepEqual(result.json().proxies.silent, ["node-9 (127.0.0.1:23790)"]);
    await run("maintenance end m1");
  });

  await t.step("a proxy whose lease is gone registers again, and one that stops leaves", async () => {
    const leases = (await cluster.etcdctl(["lease", "list"])).stdout.match(/^[\da-f]{16}$/gm);
    for (const id of leases) await cluster.etcdctl(["lease", "revoke", id], { check: false });
    await registered(2);
    await other.stop();
    await registered(1);
  });
});

Deno.test("users who are not root", async (t) => {
  await using cluster = await startCluster({ size: 1 });
  const [member] = cluster.members;
  const etcdctl = (words) => cluster.etcdctl(words.split(" "));
  await etcdctl("user add reader:secret");
  await etcdctl("role add marks");
  await etcdctl("role grant-permission marks --prefix read /quorate/v1/");
  await etcdctl("user grant-role reader marks");
  assert.equal((await quorate(["maintenance", "begin", "m1", "--allow-outage", ...cluster.quorateFlags])).code, 0);
  await cluster.enableAuth("root-secret");
  const login = ["--user", "reader", "--password-file", cluster.folder.write("pw", "secret")];
  await using proxy = await startProxy(cluster, login);

  await t.step("a proxy that may not write goes on serving", async () => {
    await proxy.child.waitForLog("cannot register");
    await cluster.etcdctl(["put", "a", "b"], { endpoints: [proxy.url] });
  });

  await t.step("a status that etcd keeps for root is not taken for a lost leader", async () => {
    const { code, stdout, stderr } = await quorate(["leader", ...login, ...cluster.quorateFlags]);
    const asReader = ["--user", "reader:secret", "endpoint", "status"];
    const keptForRoot =
      (await runProgram(cluster.release.etcdctl, ["--endpoints", member.clientUrl, ...asReader])).code !== 0;
    assert.deepEqual([code, stdout, /root role/.test(stderr)], keptForRoot ? [7, "", true] : [0, "m1\n", false]);
    const defrag = await quorate(["defrag", "--dry-run", ...login, ...cluster.quorateFlags]);
    assert.equal(defrag.code, keptForRoot ? 7 : 5, defrag.stderr);
  });

  await t.step("a proxy that may no longer read the mark drops it", async () => {
    await proxy.child.waitForLog("draining a member");
    await etcdctl("user revoke-role reader marks");
    await member.kill();
    await member.start();
    await proxy.child.waitForLog("no longer drained");
  });
});
