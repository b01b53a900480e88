// @plan etcd=3.7 since=3.6 seconds=150 cores=0.7
import assert from "node:assert/strict";
import { cpSync, existsSync, rmSync } from "node:fs";
import { EtcdClient } from "../../rig/client.ts";
import { journalReaches } from "../../rig/journal.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { startFleet } from "../../rig/nodes.ts";
import { fingerprint } from "../../rig/snapshots.ts";
import { admittedBy, clientFiles, etcdctlAs, passwordIn, stealFiles } from "../../rig/tenants.ts";
import { until } from "../../rig/wait.ts";
import { Writer } from "../../rig/writers.ts";

const [ALL, NONE] = [[true, true, true], [false, false, false]];

namespaceTest("a client is cut off, and stays so", async (t) => {
  await using fleet = await startFleet(3);
  const { machines, machines: [a, b, c], folder } = fleet;
  const backups = ["--journal", "--snapshot-to", folder.file("backups")];
  await fleet.form(machines, ...backups, "--compact-interval", "0");
  const out = (name) => ["--out", folder.file(name)];
  const files = (name) => clientFiles(folder.file(name));
  const killed = async (machine, ...args) => {
    const { code, kills, stderr } = await machine.killAtEachStep(...args);
    assert.equal(code, 0, stderr + fleet.logs());
    assert.ok(kills > 0);
  };
  const names = async () => (await a.expect(0, "client", "list")).clients.map(({ name }) => name);
  const logsIn = async (machine, name, password) =>
    (await etcdctlAs(machine, files("keeper"), ["get", `/${name}/x`], `${name}:${password}`)).code === 0;

  await t.step("the same line on each node gives one user and one password, killed or not", async () => {
    await killed(a, "client", "add", "keeper", ...out("keeper"));
    await Promise.all(
      machines.map((machine) => machine.expect(0, "client", "add", "gone", "--no-cn", ...out(`gone-${machine.name}`))),
    );
    assert.equal(new Set(machines.map(({ name }) => passwordIn(folder.file(`gone-${name}`)))).size, 1);
    assert.equal(Deno.statSync(folder.file("gone-cp1/password")).mode & 0o777, 0o600);
    assert.equal((await a.expect(0, "client", "add", "keeper", ...out("keeper"))).changed, false);
    assert.deepEqual(await names(), ["gone", "gone", "gone", "keeper"]);
    assert.ok(!fleet.machines.some((machine) => machine.wholeLog().includes(passwordIn(folder.file("gone-cp1")))));
  });

  await t.step("mistakes are refused, and nothing is written", async () => {
    const refusals = [
      [2, /quorate's own/, "x", "--prefix", "/"],
      [2, /quorate's own/, "x", "--prefix", "/quorate/v1/clients"],
      [2, /nodes' own user/, "root"],
      [5, /keeper writes under "\/keeper\/"/, "x", "--prefix", "/keeper/inner"],
      [5, /rights that this line leaves out/, "keeper", "--prefix", "/other/"],
      [5, /may write; leave out --read-only/, "keeper", "--read-only"],
      [5, /has not made/, "by-hand"],
      [5, /no node does, so the database would fill/, "k8s", "--for", "kubernetes"],
    ];
    await etcdctlAs(a, a.tls, ["user", "add", "by-hand:secret"]);
    for (const [code, message, ...args] of refusals) {
      assert.match((await a.expect(code, "client", "add", ...args, ...out("x"))).error.message, message);
    }
    assert.match(
      (await a.expect(5, "client", "add", "x", ...out("keeper"))).error.message,
      /files of the client "keeper"/,
    );
    assert.equal((await a.expect(0, "client", "add", "x", ...out("x"), "--dry-run")).changed, true);
    await a.expect(6, "client", "remove", "typo");
    assert.ok(!existsSync(folder.file("x")));
    assert.deepEqual(await names(), ["gone", "gone", "gone", "keeper"]);
  });

  await t.step("with authentication off and a node down, every certificate that it ever had is refused", async () => {
    await b.expect(0, "cert", "issue", "plain", ...out("plain"));
    const first = stealFiles(folder.file("plain"));
    await b.expect(0, "cert", "issue", "plain", ...out("plain"), "--lifetime", "30d");
    assert.match((await a.expect(5, "client", "enforce")).error.message, /lock out 1 client.*plain/);
    assert.deepEqual(await admittedBy(machines, first), ALL);
    await c.child.stop(60_000);
    const removal = a.spawn(["client", "remove", "plain"]);
    await removal.waitForLog("every member that is up refuses");
    await removal.kill();
    assert.deepEqual(await admittedBy([a, b], first), [false, false]);
    // Its peers are too slow for its first question.
    for (const { child } of [a, b]) child.freeze();
    c.start();
    const fromThird = / 0100000A:5CF0 0300000A:/g;
    await until("its second", () => Deno.readTextFileSync(`/proc/${a.child.pid}/net/tcp`).match(fromThird)?.length > 1);
    for (const { child } of [a, b]) child.signal("SIGCONT");
    await until("its member", async () => (await admittedBy([c], files("keeper")))[0], { timeoutMs: 60_000 });
    assert.deepEqual(await admittedBy([c], first), [false]);
    await a.expect(0, "client", "remove", "plain");
    for (const tls of [first, files("plain")]) assert.deepEqual(await admittedBy(machines, tls), NONE);
    assert.deepEqual(await admittedBy(machines, files("keeper")), ALL);

    const before = fingerprint(folder.file("plain"));
    assert.match((await b.expect(5, "cert", "issue", "plain", ...out("plain"))).error.message, /has been removed/);
    await b.expect(0, "cert", "renew");
    assert.deepEqual(fingerprint(folder.file("plain")), before);
  });

  const password = passwordIn(folder.file("gone-cp1"));
  const [open, older] = [folder.file("open.db"), folder.file("older.db")];
  await t.step("its open watch ends, its password is refused, and nobody else fails", async () => {
    await a.expect(0, "snapshot", "save", "--output", open);
    await killed(b, "client", "enforce");
    assert.equal(await logsIn(a, "gone", password), true);
    await c.expect(0, "client", "add", "far", ...out("far"), "--on-renew", "true");
    await c.expect(0, "client", "add", "far", ...out("far"), "--no-cn");
    assert.equal(await logsIn(a, "far", passwordIn(folder.file("far"))), true);
    assert.equal((await c.expect(0, "cert", "issue", "far", ...out("far"))).changed, false);
    await a.expect(0, "snapshot", "save", "--output", older);
    assert.match((await c.quorate(["cert", "issue", "newbie", ...out("newbie")])).stderr, /has no user newbie/);
    const { findings } = await c.expect(3, "doctor", "--skip", "disk,network,leader,data");
    assert.ok(findings.some(({ message }) => /newbie.*no such user/.test(message)), JSON.stringify(findings));
    await c.expect(0, "client", "add", "newbie", "--read-only", ...out("newbie"));
    assert.match((await c.expect(5, "client", "add", "newbie", ...out("newbie"))).error.message, /may only read/);
    using client = new EtcdClient(machines.map(({ clientUrl }) => clientUrl), files("gone-cp2"), {
      user: "gone",
      password,
    });
    using watch = await client.watch("/gone/");
    using root = new EtcdClient(a.plainUrl);
    await root.put("/gone/before", "1");
    await until("the event", () => watch.events.length === 1);
    await using writer = new Writer(new EtcdClient(b.plainUrl), { pauseMs: 20 });
    await killed(c, "client", "remove", "gone");
    await until("the watch to end", () => watch.interrupted ?? watch.closed);
    await root.put("/gone/after", "1");
    for (const { name } of machines) assert.deepEqual(await admittedBy(machines, files(`gone-${name}`)), NONE);
    for (const machine of machines) assert.equal(await logsIn(machine, "gone", password), false);
    assert.deepEqual(watch.events.map(({ key }) => key), ["/gone/before"]);
    await writer.stop();
    assert.deepEqual(writer.failures, []);
    assert.deepEqual(await names(), ["far", "keeper", "newbie"]);
  });

  const stolen = stealFiles(folder.file("gone-cp1"));
  await t.step("the name can be given out again, with a new key and password", async () => {
    await a.expect(0, "client", "add", "gone", "--no-cn", ...out("gone-cp1"));
    assert.notEqual(Deno.readTextFileSync(stolen.key), Deno.readTextFileSync(files("gone-cp1").key));
    assert.deepEqual([await admittedBy(machines, files("gone-cp1")), await admittedBy(machines, stolen)], [ALL, NONE]);
    assert.deepEqual(
      [await logsIn(b, "gone", passwordIn(folder.file("gone-cp1"))), await logsIn(b, "gone", password)],
      [true, false],
    );
  });

  const assertCutOff = async () => {
    assert.deepEqual([await admittedBy([a], stolen), await admittedBy([a], files("plain"))], [[false], [false]]);
    assert.equal(await logsIn(a, "gone", password), false);
    assert.equal((await etcdctlAs(a, files("keeper"), ["put", "/keeper/x", "1"])).code, 0);
    assert.match((await etcdctlAs(a, files("keeper"), ["get", "/gone/x"])).stderr, /permission denied/);
  };
  await t.step(
    "a drill, and a reset of an empty machine from the journal, have the users and the revocations",
    async () => {
      await until("a drill with the users", async () => {
        using root = a.client();
        await journalReaches(folder.file("backups"), await root.put("last", "write"), a.child);
        const drill = await a.quorate(["snapshot", "drill", "--json"], { timeoutMs: 120_000 });
        return drill.code === 0 && drill.json().usersCompared;
      }, { timeoutMs: 120_000, detail: () => fleet.logs() });
      for (const machine of machines) await machine.powerOff();
      cpSync(folder.file("backups"), folder.file("journal"), { recursive: true });
      rmSync(a.dir, { recursive: true });
      const node = ["--token-file", fleet.tokenFile, "--peers", a.host];
      await a.expect(0, "node", "reset", "--from", folder.file("journal"), "--lost", "cp1,cp2,cp3", ...node);
      a.start();
      await a.waitFor("serving");
      await assertCutOff();
      assert.equal(await logsIn(a, "gone", passwordIn(folder.file("gone-cp1"))), true);
    },
  );

  await t.step("nor does an earlier moment of that journal let anybody back in", async () => {
    await a.wipe();
    const resetTo = async (code, file) => {
      const { revision } = await a.expect(0, "snapshot", "verify", file);
      const moment = ["--from", folder.file("journal"), "--revision", String(revision), "--allow-old-users"];
      const node = ["--token-file", fleet.tokenFile, "--peers", a.host];
      return await a.expect(code, "node", "reset", ...moment, "--lost", "cp1,cp2,cp3", ...node);
    };
    assert.match((await resetTo(5, open)).error.message, /authentication off/);
    await resetTo(0, older);
    a.start();
    await a.waitFor("serving");
    await assertCutOff();
  });

  await t.step("a reset from an older backup, on a node that knew, lets nobody back in", async () => {
    await a.child.stop(60_000);
    const fromOpen = ["node", "reset", "--snapshot", open, "--lost", "cp1", "--dry-run"];
    assert.match((await a.expect(5, ...fromOpen)).error.message, /authentication off.*--allow-auth-off/);
    assert.equal((await a.expect(0, ...fromOpen, "--allow-auth-off")).changed, true);
    await a.expect(0, "node", "reset", "--snapshot", older, "--lost", "cp1");
    a.start();
    await a.waitFor("serving");
    await assertCutOff();
    await a.expect(0, "client", "add", "gone", "--no-cn", ...out("gone-cp1"));
    assert.equal(await logsIn(a, "gone", passwordIn(folder.file("gone-cp1"))), true);
    await a.expect(0, "cert", "issue", "keeper", ...out("keeper"), "--on-renew", "true", "--lifetime", "30s");
    await a.expect(0, "client", "remove", "gone");
  });

  await t.step("a client on a node that is gone is named at once, and can be forgotten", async () => {
    const { error } = await a.expect(5, "cert", "rotate-ca");
    assert.deepEqual(error.clients.map(({ name, node }) => [name, node]), [["far", "cp3"]]);
    const { findings } = await a.expect(3, "doctor", "--skip", "disk,network,leader,data");
    const [{ remedy }] = findings.filter(({ check }) => check === "clients");
    await a.expect(0, ...remedy.split("run: quorate ")[1].split(" "));
    assert.deepEqual((await a.expect(0, "cert", "rotate-ca")).phases, ["reissue", "drop"]);
  });

  await t.step(
    "after a reset to before client enforce, doctor says so, and no later client is locked out",
    async () => {
      await a.child.stop(60_000);
      const reset = await a.quorate(["node", "reset", "--snapshot", open, "--lost", "cp1", "--allow-auth-off"]);
      assert.deepEqual([reset.code, /warning: the backup has authentication off/.test(reset.stderr)], [0, true]);
      a.start();
      await a.waitFor("serving");
      const { findings } = await a.expect(3, "doctor", "--skip", "disk,network,leader,data");
      assert.ok(findings.some(({ message }) => /authentication is off/.test(message)), JSON.stringify(findings));
      assert.match((await a.expect(5, "client", "enforce")).error.message, /with no user \(.*far.*newbie/);
    },
  );
});
