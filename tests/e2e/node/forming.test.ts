// @plan etcd=3.7 seconds=80 cores=0.7
import assert from "node:assert/strict";
import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { EtcdClient } from "../../rig/client.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { startFleet } from "../../rig/nodes.ts";
import { until } from "../../rig/wait.ts";

namespaceTest("the same line on each machine makes one cluster, which grows and shrinks", async (t) => {
  await using fleet = await startFleet(6);
  const [a, b, c, d, e, f] = fleet.machines;
  const first = [a, b, c];
  let clusterId;

  await t.step("the last in order starts first, and says for whom it waits", async () => {
    c.up(first);
    await c.waitFor("waiting", /10\.0\.0\.1 .*10\.0\.0\.2 /);
    assert.match((await c.expect(4, "health")).error.message, /no cluster to serve yet.*10\.0\.0\.1/);
    b.up(first);
    a.up(first);
    await c.expect(0, "wait");
    clusterId = await fleet.waitHealthy(first);
    assert.match(a.log(), /founding a cluster, since every peer answers/);
    for (const joiner of [b, c]) assert.doesNotMatch(joiner.log(), /founding|member remove|member promote/);
  });

  await t.step("both of the proxy's listeners serve, and no secret is open to others", async () => {
    using plain = new EtcdClient(b.plainUrl);
    await plain.put("key", "value");
    const { ca, cert, key } = c.tls;
    const through = [
      "--preset",
      "none",
      "--endpoints",
      "https://127.0.0.1:23790",
      "--cacert",
      ca,
      "--cert",
      cert,
      "--key",
      key,
    ];
    assert.equal((await c.expect(0, "kv", "get", "key", ...through)).value, "value");
    const token = Deno.readTextFileSync(fleet.tokenFile).trim();
    assert.ok(!a.child.log().includes(token) && !Deno.readTextFileSync(`/proc/${a.etcdPid}/cmdline`).includes(token));
    for (const name of ["", "token", ...readdirSync(join(a.dir, "pki")).map((name) => `pki/${name}`)]) {
      assert.equal(Deno.statSync(join(a.dir, name)).mode & 0o077, 0, name);
    }
    assert.match(a.child.log(), /^\{"level":"info".*published local member/m, "etcd's log passes through");
  });

  await t.step("a fourth and a fifth join at once, and doctor warns of the short lists", async () => {
    for (const machine of [d, e]) machine.up([a, b, c, d, e]);
    assert.equal(await fleet.waitHealthy([a, b, c, d, e]), clusterId);
    const { warnings, passed } = (await a.quorate(["doctor", "--json"])).json();
    assert.equal(warnings.filter((text) => /the --peers of cp[123] leave out 10.0.0.4, 10.0.0.5/.test(text)).length, 3);
    assert.ok(["settings", "certificates", "sans"].every((check) => passed.includes(check)), passed.join());
  });

  await t.step("a sixth is refused, since the first lists would name no majority", async () => {
    const { code, stderr } = await f.up(fleet.machines).exit;
    assert.equal(code, 5, stderr);
    assert.match(stderr, /the --peers of cp1, cp2, cp3 would name no majority/);
  });

  await t.step("it serves as a proxy, with no etcd", async () => {
    f.up(first, "--role", "proxy");
    await f.waitFor("serving");
    using plain = new EtcdClient(f.plainUrl);
    assert.equal(await plain.get("key"), "value");
    assert.equal((await f.expect(0, "health")).members.length, 5);
    assert.ok(!existsSync(join(f.dir, "etcd")));
  });

  await t.step("one leaves, and keeps its data aside", async () => {
    assert.equal((await e.expect(0, "node", "leave", "--dry-run")).changed, true);
    await fleet.waitHealthy([a, b, c, d, e]);
    const { aside } = await e.expect(0, "node", "leave");
    assert.ok(existsSync(join(aside, "member/snap/db")));
    assert.equal((await e.child.exit).code, 0);
    assert.equal((await e.expect(0, "node", "leave")).changed, false);
    await fleet.waitHealthy([a, b, c, d]);
    e.start();
    await e.waitFor("out", /has left/);
    await e.powerOff();
  });

  await t.step("a node that gives up its etcd removes its old member", async () => {
    assert.equal((await d.child.stop(30_000)).code, 0);
    d.up(first, "--role", "proxy");
    await d.waitFor("serving", /as a proxy/);
    await fleet.waitHealthy(first);
    assert.equal(readdirSync(join(d.dir, "aside")).length, 1);
  });

  await t.step("SIGTERM hands the leadership over first", async () => {
    await a.expect(0, "leader", "--move-to", "cp1");
    assert.equal((await a.child.stop(30_000)).code, 0);
    assert.match(a.log(), /moved leadership from cp1/);
    assert.deepEqual((await b.expect(0, "maintenance", "list")).reservations, []);
    a.start();
    await fleet.waitHealthy(first);
  });

  await t.step("a member that was removed stays out until --rejoin", async () => {
    await a.expect(0, "member", "remove", "cp3", "--live");
    await c.waitFor("out", /has been removed/);
    await c.powerOff();
    c.up(first, "--rejoin");
    await fleet.waitHealthy(first);
    assert.ok(!(await c.expect(0, "node", "status")).settings.join().includes("rejoin"));
  });

  await t.step("a node whose address has changed updates its own member", async () => {
    await c.powerOff();
    await c.moveTo(33);
    c.up(first);
    await fleet.waitHealthy(first);
    await until("the new peer URL", async () => {
      const { members } = await a.expect(0, "member", "list");
      return members.find(({ name }) => name === "cp3").peerUrls.join() === "https://10.0.0.33:2380";
    });
    using client = c.client();
    assert.equal(await client.get("key"), "value");
  });
});
