// @plan etcd=3.7 since=3.5 seconds=105 cores=0.55
// A package that replaces etcd, a database that fills, and a firewall, with nobody looking.
import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { etcdRelease } from "../../../scripts/tools/etcd.ts";
import { tool } from "../../../scripts/tools/tool.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { startFleet } from "../../rig/nodes.ts";
import { mustRun } from "../../rig/process.ts";
import { until } from "../../rig/wait.ts";

const repairOf = async (machine, kind) =>
  (await machine.expect(0, "node", "status")).repairs.find((each) => each.kind === kind);

namespaceTest("an etcd that a package has put in place meets the checks first", async () => {
  await using fleet = await startFleet(1);
  const [a] = fleet.machines;
  const path = fleet.program("etcd", await tool("upgradable-etcd"));
  await fleet.form([a]);
  const { etcdVersion: old } = await a.expect(0, "node", "status");
  const reboot = async () => {
    await a.child.stop(60_000);
    a.start();
    await a.waitFor("serving");
    return await a.expect(0, "node", "status");
  };

  fleet.folder.write(
    "bin/etcd",
    '#!/bin/sh\n[ "$1" != --version ] || exec echo "etcd Version: 3.5.99"\nexit 2\n',
    0o755,
  );
  assert.equal((await reboot()).etcdVersion, old);
  assert.match((await repairOf(a, "program")).what, /3\.5\.99 did not serve/);
  Deno.removeSync(path);
  assert.equal((await reboot()).etcdVersion, old);

  const { version, etcd } = await etcdRelease("3.6");
  fleet.program("etcd", etcd);
  const { etcdVersion, installedEtcdVersion } = await reboot();
  assert.deepEqual([etcdVersion, installedEtcdVersion], [old, version]);
  const { findings } = await a.expect(3, "doctor");
  assert.match(findings.find(({ check }) => check === "settings").message, /has not met the checks of an upgrade/);
  assert.equal((await a.expect(0, "node", "restart")).version, version);
  assert.equal((await reboot()).etcdVersion, version);
});

namespaceTest("a reset is no way round the checks of an upgrade", async () => {
  await using fleet = await startFleet(2, await etcdRelease("3.7"));
  const { machines, machines: [a, b] } = fleet;
  fleet.program("etcd", await tool("upgradable-etcd"));
  await fleet.form(machines);
  const { etcdVersion: old } = await a.expect(0, "node", "status");
  await until("the node's copy", () => existsSync(join(a.dir, "bin/etcd")));
  await b.powerOff();
  fleet.program("etcd", fleet.release.etcd);
  await a.expect(0, "node", "reset", "--lost", b.name);
  const { etcdVersion, installedEtcdVersion } = await a.expect(0, "node", "status");
  assert.deepEqual([etcdVersion, installedEtcdVersion], [old, fleet.release.version]);
});

namespaceTest("nodes keep the database from filling", async (t) => {
  await using fleet = await startFleet(3);
  const { machines, machines: [a, b] } = fleet;
  const waiting = { timeoutMs: 120_000, intervalMs: 250, detail: () => fleet.logs() };

  await t.step("a joiner names the peer port that a firewall blocks", async () => {
    const nft = async (line) => await mustRun(a.enter[0], [...a.enter.slice(1), await tool("nft"), line]);
    await nft(
      "add table ip wall; add chain ip wall in { type filter hook input priority 0; }; add rule ip wall in iif eth0 tcp dport 2380 drop",
    );
    for (const machine of machines) machine.up(machines, "--etcd-arg=--quota-backend-bytes=16000000");
    await b.waitFor("waiting", /cannot connect to port 2380 of 10\.0\.0\.1; open that in the firewall/);
    await nft("delete table ip wall");
    await fleet.waitHealthy(machines);
  });

  using client = a.client();
  const fillUp = async (keyOf) => {
    for (let n = 0, last;; n++) {
      const revision = await client.put(keyOf(n), "x".repeat(200_000)).catch((error) => {
        if (!/space exceeded/.test(error.message)) throw error;
      });
      if (revision === undefined) return last;
      last = revision;
    }
  };

  await t.step("history that raises NOSPACE is given up only in part, by one node", async () => {
    const last = await fillUp(() => "key");
    await until("the cure", () => machines.some((machine) => machine.log().includes("has cured NOSPACE")), waiting);
    await client.put("other", "value");
    assert.equal((await client.get("key", last - 30)).length, 200_000);
    await fleet.waitHealthy(machines);
    assert.equal(
      (await Promise.all(machines.map((machine) => repairOf(machine, "nospace")))).filter(Boolean).length,
      1,
    );
  });
});

namespaceTest("a node compacts for a client that announces it and does not, and deletes no key", async () => {
  await using fleet = await startFleet(1);
  const [a] = fleet.machines;
  await fleet.form([a], "--compact-interval", "0", "--etcd-arg=--quota-backend-bytes=8000000");
  using client = a.client();
  const announce = async () => await client.put("compact_rev_key", String(await client.put("key", "value")));
  const first = await announce();
  const { findings } = await a.expect(3, "doctor");
  assert.match(findings.find(({ check }) => check === "compaction").message, /has not made it/);

  await a.child.stop(60_000);
  a.start("--compact-interval", "1s", "--defrag-interval", "1s");
  await a.waitFor("serving");
  await until("the node to step in", async () => await announce() && a.log().includes("compacted for another client"));
  await until("the history to go", async () => {
    await announce();
    return await client.get("key", first).then(() => false, ({ message }) => /compacted/.test(message));
  });

  let keys = 0;
  // While free pages have a part in the alarm, the node cures it, and the filling goes on.
  await until("the node to leave the alarm", async () => {
    if (await client.put(`live/${keys}`, "x".repeat(200_000)).catch(() => false)) keys++;
    return /NOSPACE is not cured: live data fills/.test(a.log());
  }, { timeoutMs: 90_000, detail: () => fleet.logs() });
  assert.equal((await client.get(`live/${keys - 1}`)).length, 200_000);
  assert.equal((await client.get("live/0")).length, 200_000);
});
