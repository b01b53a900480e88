// @plan etcd=3.7,3.5 seconds=170 cores=0.8
import assert from "node:assert/strict";
import { cpSync, rmSync } from "node:fs";
import { join } from "node:path";
import { startApiserver, startConfigMapWriter } from "../../rig/apiserver.ts";
import { asideOf, changeDigit, DAMAGE_TARGET, DAMAGES, forgetRepairs } from "../../rig/damage.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { startFleet } from "../../rig/nodes.ts";
import { until } from "../../rig/wait.ts";

const memberOf = (machine) => join(machine.dir, "etcd/member");
const halt = (machine) => machine.child.stop(60_000);

async function putTarget(machines) {
  using client = machines[0].client();
  await client.put("balance", DAMAGE_TARGET);
  await assertTarget(machines);
}

async function assertTarget(machines) {
  for (const machine of machines) {
    using client = machine.client();
    assert.equal(await client.get("balance"), DAMAGE_TARGET, machine.name);
  }
}

namespaceTest("under kube-apiserver, a damaged member heals, and no request fails", async (t) => {
  await using fleet = await startFleet(3);
  const { machines, machines: [a, , c] } = fleet;
  const clusterId = await fleet.form(machines, "--admin-listen", "0.0.0.0:9979");
  await using api = await startApiserver({ etcdUrl: a.plainUrl });
  await using writer = startConfigMapWriter(api, { pauseMs: 100 });
  const heals = async (damage) => {
    await putTarget(machines);
    await halt(c);
    const before = asideOf(c).length;
    forgetRepairs(c.dir);
    damage(memberOf(c));
    c.start();
    await until("the data to be moved aside", () => asideOf(c).length > before, {
      timeoutMs: 90_000,
      detail: () => fleet.logs(),
    });
    assert.equal(await fleet.waitHealthy(machines), clusterId);
    assert.equal(asideOf(c).length, before + 1);
    await assertTarget(machines);
    await writer.waitForWrites(2);
    assert.deepEqual(writer.failures, [], fleet.logs());
  };

  for (const [name, damage] of Object.entries(DAMAGES)) await t.step(name, () => heals(damage));

  await t.step("a disk that was rolled back", async () => {
    const old = fleet.folder.file("old");
    await halt(c);
    cpSync(memberOf(c), old, { recursive: true });
    c.start();
    await fleet.waitHealthy(machines);
    await heals((member) => {
      rmSync(member, { recursive: true });
      cpSync(old, member, { recursive: true });
    });
  });

  await t.step("the status, the log and the metrics tell of it", async () => {
    const { repairs, repairs: [{ what }] } = await c.expect(0, "node", "status");
    assert.deepEqual(repairs.map(({ kind }) => kind), ["data", "member"]);
    assert.match(what, /replaces its member, since its data is damaged .*raft log corrupted/);
    assert.ok(c.child.log().includes(what));
    const metrics = await (await fetch(`http://${c.host}:9979/metrics`)).text();
    assert.match(metrics, /^quorate_node_repair_timestamp_seconds\{kind="data"\} \d/m);
  });

  await t.step("a second damage within a day waits for the operator", async () => {
    await putTarget(machines);
    await halt(c);
    const before = asideOf(c);
    changeDigit(join(memberOf(c), "snap/db"), "9");
    c.start();
    await c.waitFor("out", /differs from that of.* ago already.*--rejoin/);
    assert.deepEqual(asideOf(c), before);
    assert.match((await c.expect(5, "node", "reset")).error.message, /data is damaged.*reset another node/);
    await halt(c);
    c.start("--rejoin");
    await fleet.waitHealthy(machines);
    await assertTarget(machines);
    assert.deepEqual(writer.failures, [], fleet.logs());
  });
});

namespaceTest("damage that a power cut leaves on all nodes at once", async (t) => {
  await using fleet = await startFleet(3);
  const { machines, machines: [a, b, c] } = fleet;
  await fleet.form(machines);
  // At this size, a member is drained before it hashes.
  using client = a.client();
  for (let n = 0; n < 32; n++) await client.put(`large/${n}`, "x".repeat(1e6));
  await putTarget(machines);
  const stopAll = () => Promise.all(machines.map(halt));

  await t.step("with two logs damaged, nothing is moved", async () => {
    await stopAll();
    for (const machine of [b, c]) {
      cpSync(join(memberOf(machine), "wal"), fleet.folder.file(`${machine.name}-wal`), { recursive: true });
      DAMAGES["a changed byte in the log"](memberOf(machine));
    }
    for (const machine of machines) machine.start();
    for (const machine of [b, c]) {
      await machine.waitFor("waiting", /damaged .*nothing is moved; see "quorate recover plan"/);
    }
    assert.deepEqual(machines.flatMap(asideOf), []);
    await stopAll();
    for (const machine of [b, c]) {
      cpSync(fleet.folder.file(`${machine.name}-wal`), join(memberOf(machine), "wal"), { recursive: true });
    }
  });

  await t.step("a member that starts unchecked is outvoted once it serves, and only it is replaced", async () => {
    changeDigit(join(memberOf(a), "snap/db"), "9");
    await a.start().waitForLog("runs as process");
    for (const machine of [b, c]) machine.start();
    await a.child.waitForLog("the node replaces its member", { timeoutMs: 120_000, detail: () => fleet.logs() });
    await fleet.waitHealthy(machines);
    await assertTarget(machines);
    assert.deepEqual(machines.map((machine) => asideOf(machine).length), [1, 0, 0]);
    assert.match(b.child.log(), /draining a member.*operation=defrag/);
  });
});
