// @plan etcd=3.7 seconds=45 cores=0.35
// etcd reads its certificate at each handshake, so a bad one fails new clients while the probe's connection works on.
import assert from "node:assert/strict";
import { startCluster } from "../../rig/cluster.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { run } from "../../rig/process.ts";
import { entryFor, memberInUse, waitAllHealthy } from "../../rig/proxy-view.ts";
import { startProxy } from "../../rig/proxy.ts";
import { quietWatch } from "../../rig/quiet.ts";
import { quorate } from "../../rig/quorate.ts";
import { until } from "../../rig/wait.ts";

Deno.test("a member that new clients cannot use", async (t) => {
  await using cluster = await startCluster({ size: 3, tls: true });
  await using proxy = await startProxy(cluster, ["--failover-after", "20s"]);
  await waitAllHealthy(proxy, cluster.members);
  const reissue = (member, options = {}) =>
    cluster.authority.issue(`server-${member.name.slice(1)}`, { hosts: [member.host, proxy.host], ...options });
  const waitFor = (member, field, value) =>
    proxy.child.waitFor(`${field} ${value}`, async () => (await entryFor(proxy, member.clientUrl))[field] === value);

  await t.step("a client with an old certificate is named, and stops no roll", async () => {
    const { ca, cert, key } = await cluster.authority.issue("old", { usage: "client", days: -1 });
    const args = ["--endpoints", proxy.url, "--cacert", ca, "--cert", cert, "--key", key, "--command-timeout=4s"];
    assert.notEqual((await run(cluster.release.etcdctl, [...args, "get", "key"])).code, 0);
    await proxy.child.waitForLog(/handshake failed.* client="[\d.]+ \(etcdctl, process \d+\)"/);
    using _good = await quietWatch(proxy.url, cluster.tls);
    // The proxy's entry is up to date once it has acknowledged a drain.
    const [first, second] = cluster.members;
    for (const [verb, { name }] of [["begin", first], ["end", first], ["begin", second], ["end", second]]) {
      const { code, stderr } = await quorate(["maintenance", verb, name, ...cluster.quorateFlags]);
      assert.equal(code, 0, stderr);
    }
    await proxy.restart();
    await waitAllHealthy(proxy, cluster.members);
  });

  await t.step("with an expired certificate, it keeps its clients and gets no more until that is renewed", async () => {
    using old = await quietWatch(proxy.url, cluster.tls);
    const victim = await memberInUse(proxy, cluster);
    await reissue(victim, { days: -1 });
    await proxy.child.waitForLog(/new clients cannot use this member.*expired/);
    assert.equal(await proxy.metric("quorate_proxy_member_usable", { url: victim.clientUrl }), 0);
    using fresh = await quietWatch(proxy.url, cluster.tls);
    assert.notEqual(fresh.memberId, victim.id);
    assert.equal(old.closed, undefined);
    await reissue(victim);
    await waitFor(victim, "usable", true);
  });

  await t.step("with one that does not cover the proxy, it stops a roll", async () => {
    const victim = await memberInUse(proxy, cluster);
    const next = cluster.members.find((member) => member !== victim);
    const begin = (member, ...flags) =>
      quorate(["maintenance", "begin", member.name, "--dry-run", ...flags, ...cluster.quorateFlags]);
    await reissue(victim, { hosts: [victim.host] });
    using watch = await quietWatch(proxy.url, cluster.tls);
    assert.notEqual(watch.memberId, victim.id);
    await proxy.child.waitForLog("a client's TLS handshake failed");
    assert.ok(await proxy.metric("quorate_proxy_failed_handshakes_total", { url: victim.clientUrl }) > 0);

    const refusal = await proxy.child.waitFor(
      "a refusal",
      () => begin(next).then((result) => result.code === 5 && result),
    );
    assert.match(refusal.stderr, new RegExp(`fail their TLS handshakes with ${victim.name} \\S+, as 127\\.`));
    const { findings } = (await quorate(["doctor", "--json", ...cluster.quorateFlags])).json();
    assert.ok(findings.some(({ check, message }) => check === "certificates" && /fail their TLS/.test(message)));
    assert.equal((await begin(next, "--allow-failing-clients")).code, 0);
    assert.equal((await begin(victim)).code, 0, "its own maintenance is the cure");
    for (const words of [["defrag", next.name], ["member", "remove", next.name, "--live"]]) {
      const refused = await quorate([...words, ...cluster.quorateFlags]);
      assert.equal(refused.code, 5, refused.stderr);
      assert.match(refused.stderr, /fail their TLS handshakes.*or give --allow-failing-clients/);
      const allowed = await quorate([...words, "--allow-failing-clients", "--dry-run", ...cluster.quorateFlags]);
      assert.equal(allowed.code, 0, allowed.stderr);
    }
    assert.equal(watch.closed, undefined);

    await reissue(victim);
    await until("the roll to be allowed", async () => (await begin(next)).code === 0, { timeoutMs: 90_000 });
  });
});

Deno.test("the proxy notices by itself that members refuse its certificate, and that it has been renewed", async () => {
  await using cluster = await startCluster({ size: 1, tls: true });
  const issue = (days) => cluster.authority.issue("proxy", { usage: "client", days });
  const { ca, cert, key } = await issue(1);
  const flags = ["--endpoints", cluster.endpoints[0], "--cacert", ca, "--cert", cert, "--key", key];
  await using proxy = await startProxy(flags, [], { plain: true });
  await issue(-1);
  await proxy.child.waitForLog(/new clients cannot use this member.*our client certificate/);
  await issue(1);
  await proxy.child.waitForLog("member takes new clients");
  using watch = await quietWatch(proxy.plainUrl);
  assert.equal(watch.memberId, cluster.members[0].id);
});

namespaceTest("a member that takes no new connections stops a roll, but not once that address is silent", async () => {
  await using cluster = await startCluster({ size: 3, tls: true });
  await using proxy = await startProxy(cluster, ["--dial-timeout", "1s"]);
  await waitAllHealthy(proxy, cluster.members);
  const [victim, next, third] = cluster.members;
  const flags = [...cluster.quorateFlags, "--dial-timeout", "1s"];
  const begin = () => quorate(["maintenance", "begin", next.name, "--dry-run", ...flags]);

  await cluster.network.drop(`ip daddr ${victim.host} tcp dport 2379 tcp flags == syn`);
  await proxy.child.waitForLog("new clients cannot use this member");
  await until("a refusal", async () => /fail their TLS handshakes/.test((await begin()).stderr));

  await cluster.network.blockClients(victim);
  await until("the true cause", async () => /only 1 of 3 voters are up/.test((await begin()).stderr));
  assert.equal((await entryFor(proxy, third.clientUrl)).usable, true);
});
