// @plan etcd=3.7 since=3.6 seconds=170 cores=1.6
// Two Patroni clusters and a kube-apiserver on one etcd, set up with the lines that quorate prints.
import assert from "node:assert/strict";
import { X509Certificate } from "node:crypto";
import { parse } from "yaml";
import { startApiserver, startConfigMapWriter } from "../../rig/apiserver.ts";
import { EtcdClient } from "../../rig/client.ts";
import { createCompany } from "../../rig/company.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { startFleet } from "../../rig/nodes.ts";
import { startPatroni } from "../../rig/postgres.ts";
import { admittedBy, clientFiles, etcdctlAs, passwordIn, stealFiles } from "../../rig/tenants.ts";
import { until } from "../../rig/wait.ts";

const RENEWALS = 3;

namespaceTest("two Patroni clusters and a kube-apiserver share three nodes", async (t) => {
  await using fleet = await startFleet(3);
  const { machines, machines: [a, b, c], folder } = fleet;
  await fleet.form(machines, "--listen", "0.0.0.0:23790", "--compact-interval", "5s");
  const add = (machine, name, ...flags) =>
    machine.expect(0, "client", "add", name, "--out", folder.file(name), "--lifetime", "40s", ...flags);
  const hookLog = folder.file("hook.log");
  const printed = {
    k8s: await add(a, "k8s", "--for", "kubernetes", "--on-renew", `echo "$QUORATE_CLIENT" >> ${hookLog}`),
    pg1: await add(b, "pg1", "--for", "patroni"),
    pg2: await add(c, "pg2", "--for", "patroni"),
  };
  const enforced = await a.quorate(["client", "enforce"], { timeoutMs: 240_000 });
  assert.equal(enforced.code, 0, enforced.stderr + fleet.logs());
  assert.match(enforced.stderr, /the plain socket is root/);

  await using clients = new AsyncDisposableStack();
  const primaries = await Promise.all([["pg1", b], ["pg2", c]].map(async ([name, machine]) => {
    const { etcd3, ...place } = parse(printed[name].lines.join("\n"));
    return clients.use(
      await startPatroni(name, { ...etcd3, password: passwordIn(folder.file(name)) }, machine.enter, place),
    );
  }));
  const [servers, ...flags] = printed.k8s.lines;
  // It runs beside its node, and not on it.
  const api = clients.use(await startApiserver({ etcdUrl: servers.split("=")[1].replace("127.0.0.1", a.host), flags }));
  const root = clients.use(new EtcdClient(c.plainUrl));
  const locks = async () => (await root.range("/service/")).filter(({ key }) => key.endsWith("/leader"));
  const firstLocks = await locks();
  assert.deepEqual(firstLocks.map(({ key }) => key), ["/service/pg1/leader", "/service/pg2/leader"]);
  const undisturbed = async (writers) => {
    for (const patroni of primaries) {
      const rounds = patroni.roundsAsLeader();
      await patroni.child.waitFor("more rounds as the leader", () => patroni.roundsAsLeader() > rounds + 1);
      assert.doesNotMatch(patroni.child.log(), /demot/i, patroni.child.log() + fleet.logs());
    }
    assert.deepEqual(await locks(), firstLocks, "no lock was taken anew");
    await Promise.all(writers.map((writer) => writer.waitForWrites(3).then(() => writer.stop())));
    assert.deepEqual(writers.flatMap(({ failures }) => failures), [], fleet.logs());
    console.log(`${writers.flatMap(({ acknowledged }) => acknowledged).length} writes, and none failed`);
  };

  await t.step("each is refused the others' keys, and ours", async () => {
    const keys = {
      k8s: "/registry/x",
      pg1: "/service/pg1/x",
      pg2: "/service/pg2/x",
      none: "/service/pg10/x",
      ours: "/quorate/v1/authority",
    };
    for (const name of Object.keys(printed)) {
      const login = name === "k8s" ? undefined : `${name}:${passwordIn(folder.file(name))}`;
      for (const [owner, key] of Object.entries(keys)) {
        for (const args of [["get", key], ...owner === "ours" ? [] : [["put", key, "1"]]]) {
          const { code, stderr } = await etcdctlAs(b, clientFiles(folder.file(name)), args, login);
          assert.equal(code === 0, owner === name, `${name}: ${args}: ${stderr}`);
          if (owner !== name) assert.match(stderr, /permission denied/);
        }
      }
    }
    assert.match(
      (await etcdctlAs(b, clientFiles(folder.file("pg1")), ["get", keys.pg1])).stderr,
      /permission denied|user name is empty/,
    );
  });

  await t.step("the database is still compacted", async () => {
    const revision = await root.put("/early", "value");
    await root.put("/early", "later");
    await until(
      "a compaction",
      () => root.get("/early", revision).then(() => false, ({ message }) => /compacted/.test(message)),
    );
  });

  await t.step("more clients demote no primary, and fail no request", async () => {
    const writers = Array.from({ length: 4 }, () => clients.use(startConfigMapWriter(api, { pauseMs: 0 })));
    for (const name of ["fourth", "fifth", "sixth"]) {
      await b.expect(0, "client", "add", name, "--out", folder.file(name), "--on-renew", "true");
    }
    await undisturbed(writers);
  });

  await t.step("they outlive renewals, a company's CA and a new token", async () => {
    await api.restart({ etcdUrl: a.plainUrl, flags: [] });
    const writer = clients.use(startConfigMapWriter(api, { pauseMs: 50 }));
    const company = await createCompany(folder.file("company"));
    const intermediate = await company.intermediate("etcd");
    const renewals = () =>
      [["k8s", a], ["pg1", b], ["pg2", c]].map(([name, machine]) =>
        machine.log().split(`wrote new files for ${name}`).length - 1
      );
    await until("the renewals", () => renewals().every((count) => count >= RENEWALS), {
      timeoutMs: 180_000,
      detail: () => fleet.logs(),
    });
    assert.match(Deno.readTextFileSync(hookLog), /^(k8s\n){2,}$/);

    assert.deepEqual((await a.expect(0, "cert", "rotate-ca", ...intermediate.flags)).phases, [
      "trust",
      "reissue",
      "drop",
    ]);
    assert.equal((await c.expect(0, "cert", "rotate-ca", ...intermediate.flags)).changed, false);
    const issued = new X509Certificate(Deno.readTextFileSync(clientFiles(folder.file("pg1")).cert));
    assert.match(issued.issuer, /CN=etcd$/);
    assert.deepEqual(await admittedBy(machines, await company.employee("root")), [false, false, false]);
    assert.deepEqual(await admittedBy(machines, clientFiles(folder.file("fourth"))), [true, true, true]);

    const [stolen, newToken] = [
      stealFiles(folder.file("fourth")),
      folder.write("new-token", (await a.quorate(["token", "new"])).stdout),
    ];
    const rotate = ["token", "rotate", "--token-file", newToken];
    for (const words of [rotate, ["cert", "rotate-ca", "--again"]]) {
      assert.match((await a.expect(5, ...words)).error.message, /present one is your own.*--self-signed/);
    }
    await Promise.all(machines.map((machine) => machine.expect(0, ...rotate, "--self-signed")));
    assert.deepEqual(await admittedBy(machines, stolen), [false, false, false]);
    await undisturbed([writer]);
    const { findings, clients: listed } = await a.expect(0, "doctor", "--skip", "disk,network,leader,certificates");
    assert.deepEqual([findings, listed.length], [[], 6]);
  });
});
