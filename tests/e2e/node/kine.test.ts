// @plan etcd=3.7 seconds=33 cores=0.7
import assert from "node:assert/strict";
import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { tool } from "../../../scripts/tools/tool.ts";
import { EtcdClient } from "../../rig/client.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { startFleet } from "../../rig/nodes.ts";
import { startPostgres } from "../../rig/postgres.ts";
import { run } from "../../rig/process.ts";
import { until } from "../../rig/wait.ts";

const KEY = "/registry/key";

const caOf = (machine) => Deno.readTextFileSync(machine.tls.ca);

/** Asks through the proxy's TLS listener, which only the machine itself can reach. */
function getThroughProxy(machine, { ca, cert, key }) {
  const flags = ["--endpoints=https://127.0.0.1:23790", `--cacert=${ca}`, "--dial-timeout=2s", "--command-timeout=2s"];
  const [program, ...enter] = machine.enter;
  const identity = cert ? [`--cert=${cert}`, `--key=${key}`] : [];
  return run(program, [
    ...enter,
    machine.fleet.release.etcdctl,
    ...flags,
    ...identity,
    "get",
    KEY,
    "--print-value-only",
  ]);
}

async function assertServes(machine) {
  await machine.waitFor("serving", /on kine/);
  using plain = new EtcdClient(machine.plainUrl);
  assert.equal(await plain.get(KEY).catch((error) => error.message), "value", machine.fleet.logs());
  const { stdout, stderr } = await getThroughProxy(machine, machine.tls);
  assert.equal(stdout, "value\n", stderr);
}

async function createKey(machine) {
  await machine.waitFor("serving", /on kine/);
  using plain = new EtcdClient(machine.plainUrl);
  await plain.create(KEY, "value");
}

function familyOf(pid) {
  const children = readdirSync(`/proc/${pid}/task`)
    .flatMap((task) => Deno.readTextFileSync(`/proc/${pid}/task/${task}/children`).split(" ").filter(Boolean));
  return [pid, ...children.flatMap(familyOf)];
}

namespaceTest("a node with kine on SQLite", async (t) => {
  await using fleet = await startFleet(2);
  const { machines: [a, b], folder } = fleet;
  fleet.program("kine", await tool("kine"));
  const datastore = (text) => ["--datastore-file", folder.write("datastore", text)];
  const url = `sqlite://${folder.file("state.db")}`;

  await t.step("a file that holds no usable URL is refused, and not shown", async () => {
    const cases = [
      [[a], "host=db password=hunter2\n", /must hold a URL/],
      [[a], "\r\n", /is empty/],
      [[a], `${url} # for now\n`, /with no comment/],
      [[a, b], url, /SQLite file of its own/],
    ];
    for (const [peers, text, message] of cases) {
      const { code, stderr } = await a.up(peers, ...datastore(text)).exit;
      assert.equal(code, 2, stderr);
      assert.match(stderr, message);
      assert.doesNotMatch(stderr, /hunter2/);
    }
    assert.ok(!existsSync(a.dir));
  });

  await t.step("both listeners serve, from a file as Windows saves it", async () => {
    a.start(...datastore(`\ufeff${url} \r\n`));
    await createKey(a);
    await assertServes(a);
    assert.ok(existsSync(folder.file("state.db")));
    assert.match(a.log(), /^INFO\[.*Kine available/m, "kine's log passes through, without its colours");
    assert.equal((await a.expect(0, "kv", "get", KEY)).value, "value");
  });

  await t.step("a client without a certificate is refused", async () => {
    const { code, stdout } = await getThroughProxy(a, { ca: a.tls.ca });
    assert.deepEqual([code === 0, stdout], [false, ""]);
  });

  await t.step("a restart keeps the data and the CA", async () => {
    const ca = caOf(a);
    assert.equal((await a.child.stop(30_000)).code, 0, a.log());
    a.start();
    await assertServes(a);
    assert.equal(caOf(a), ca);
  });

  await t.step("it serves after its first certificate has expired", async () => {
    await a.child.stop(30_000);
    a.start("--cert-lifetime", "10s");
    await a.waitFor("serving");
    // The second renewal is due a third of a life after the first certificate's end.
    const signings = () => a.child.log().split("signed a new member certificate").length - 1;
    await a.child.waitFor("two renewals", () => signings() >= 3);
    await until("an answer", async () => (await getThroughProxy(a, a.tls)).stdout === "value\n", {
      detail: () => fleet.logs(),
    });
  });
});

namespaceTest("two nodes with kine on PostgreSQL", async (t) => {
  await using fleet = await startFleet(2);
  const { machines, machines: [a, b], folder } = fleet;
  fleet.program("kine", await tool("kine"));
  const secret = crypto.randomUUID();
  await using postgres = await startPostgres({ host: "10.0.0.254", password: `p@ss/${secret}` });
  const datastore = ["--datastore-file", folder.write("datastore", `${postgres.url}\n`)];

  await t.step("started at once, they get the same CA, and serve the same data", async () => {
    for (const machine of machines) machine.up(machines, ...datastore);
    await createKey(a);
    for (const machine of machines) await assertServes(machine);
    assert.equal(caOf(a), caOf(b));
  });

  await t.step("a certificate from one node opens the other, and none opens neither", async () => {
    const out = folder.file("app");
    await a.expect(0, "cert", "issue", "app", "--out", out);
    const tls = { ca: join(out, "ca.crt"), cert: join(out, "client.crt"), key: join(out, "client.key") };
    assert.equal((await getThroughProxy(b, tls)).stdout, "value\n");
    const refusals = await Promise.all(machines.map((machine) => getThroughProxy(machine, { ca: tls.ca })));
    for (const { code, stdout } of refusals) assert.deepEqual([code === 0, stdout], [false, ""]);
  });

  await t.step("a restart and a wipe keep the data and the CA", async () => {
    const ca = caOf(a);
    await a.powerOff();
    await b.wipe();
    a.start();
    b.up(machines, ...datastore);
    for (const machine of machines) await assertServes(machine);
    assert.deepEqual(machines.map(caOf), [ca, ca]);
  });

  await t.step("another token is refused", async () => {
    await b.wipe();
    const other = folder.write("other", (await b.expect(0, "token", "new")).token);
    await b.up(machines, ...datastore, "--token-file", other).waitFor("its end", () => !b.child.running);
    assert.match((await b.child.exit).stderr, /the token does not open the CA in the database/);
    assert.ok(!existsSync(b.tls.ca));
  });

  await t.step("the password is in no argv, log or status, even when the URL is wrong", async () => {
    const urls = [postgres.url.replace("p%40ss", "wrong"), postgres.url.replace("p%40ss", "%zz")];
    for (const url of urls) {
      await b.wipe();
      b.up(machines, "--datastore-file", folder.write("wrong", url));
      await b.child.waitForLog(/password authentication failed|invalid URL escape/);
    }
    const argvs = familyOf(a.child.pid).map((pid) => Deno.readTextFileSync(`/proc/${pid}/cmdline`));
    assert.match(argvs.join(), /--server-cert-file/);
    const statuses = await Promise.all(machines.map((machine) => machine.quorate(["node", "status", "--json"])));
    for (const text of [...argvs, ...statuses.map(({ stdout }) => stdout), a.log(), b.log()]) {
      assert.ok(!text.includes(secret), text);
    }
    assert.equal(Deno.statSync(join(a.dir, "datastore")).mode & 0o077, 0);
  });
});
