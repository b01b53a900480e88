// @plan etcd=3.7 seconds=85 cores=0.55
// The worst cases of the start rule, with real processes.
import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { namespaceTest } from "../../rig/namespace.ts";
import { startFleet } from "../../rig/nodes.ts";
import { quorate } from "../../rig/quorate.ts";

namespaceTest("no crash, wipe or partition makes a second cluster", async (t) => {
  await using fleet = await startFleet(3);
  const { machines, machines: [a, b, c] } = fleet;
  let clusterId;
  const assertWhole = async () => {
    assert.equal(await fleet.waitHealthy(machines), clusterId);
    for (const machine of machines) {
      using client = machine.client();
      assert.equal(await client.get("key"), "value");
    }
  };
  const killAt = async (machine, words) => {
    await machine.up(machines).waitForLog(words, { intervalMs: 2, timeoutMs: 60_000, detail: () => fleet.logs() });
    await machine.powerOff();
  };

  await t.step("a wrong token keeps everybody waiting, and is named", async () => {
    const wrong = fleet.folder.write("wrong", (await quorate(["token", "new"])).stdout);
    for (const machine of [a, b]) machine.up(machines);
    c.up(machines, "--token-file", wrong);
    await a.waitFor("waiting", /^for 10\.0\.0\.3 \(it has another token/);
    await c.waitFor("waiting", /10\.0\.0\.1 \(it has another token/);
    for (const machine of machines) await machine.powerOff();
  });

  await t.step("kill -9 at each step of the founding", async () => {
    // With no free member to add, the joiners cannot get ahead of the test.
    for (const machine of [b, c]) await machine.up(machines).waitForLog("waiting");
    await killAt(a, "signed a new client certificate");
    await killAt(a, "founding a cluster");
    await killAt(a, "runs as process");
    await killAt(a, "became leader");
    for (const machine of [b, c]) await machine.powerOff();
    a.up(machines);
    await a.waitFor("waiting", /for a majority of --peers|for a quorum/);
    assert.ok(!existsSync(a.plainUrl.slice("unix://".length)), "it serves no client yet");
    await a.expect(4, "cert", "issue", "early", "--out", fleet.folder.file("early"));
  });

  await t.step("kill -9 at each step of a join", async () => {
    for (const words of ["joining: as a learner", "the learner cp2", "runs as process", "starting etcd server"]) {
      await killAt(b, words);
    }
    await killAt(b, /promoted cp2|serving: /);
    for (const machine of [b, c]) machine.up(machines);
    clusterId = await fleet.waitHealthy(machines);
    using client = a.client();
    await client.put("key", "value");
  });

  await t.step("a power cut of all heals alone", async () => {
    await Promise.all(machines.map((machine) => machine.powerOff()));
    for (const machine of machines) machine.start();
    await assertWhole();
  });

  await t.step("the founder is wiped while the others are down, then cut off, then up", async () => {
    for (const machine of [b, c]) await machine.powerOff();
    await a.wipe();
    a.up(machines);
    await a.waitFor("waiting", /10\.0\.0\.2 .*refused.*10\.0\.0\.3 .*refused/);
    await a.plug(false);
    for (const machine of [b, c]) machine.start();
    for (const machine of [b, c]) await machine.waitFor("serving");
    await a.waitFor("waiting", /10\.0\.0\.2 \((it does not answer|.*unreach)/i);
    assert.ok(!existsSync(join(a.dir, "etcd")));
    await a.plug(true);
    await assertWhole();
    assert.match(a.child.log(), /replacing its own member/);
    assert.doesNotMatch(a.child.log(), /founding/);
  });

  await t.step("a wiped node waits for an operator's reservation, but not for its own", async () => {
    await a.expect(0, "maintenance", "begin", "cp3", "--holder", "me");
    await c.wipe();
    c.up(machines);
    await c.waitFor("waiting", /quorate maintenance end \w+ --holder me/);
    await c.powerOff();
    const { reservations: [{ memberId }] } = await a.expect(0, "maintenance", "list");
    await a.expect(0, "maintenance", "end", "cp3", "--holder", "me", "--force");
    await a.expect(0, "maintenance", "begin", "cp3", "--holder", `node-${memberId}`);
    c.start();
    await assertWhole();
  });

  await t.step("with two wiped, nobody founds, and the third keeps its data", async () => {
    for (const machine of [a, b]) await machine.wipe();
    for (const machine of [a, b]) machine.up(machines);
    for (const machine of [a, b]) {
      await machine.waitFor("waiting", /exists already \(known to 10\.0\.0\.3\), but it has no quorum yet$/);
    }
    await c.expect(0, "node", "reset", "--lost", "cp1,cp2");
    clusterId = c.status().clusterId;
    await assertWhole();
  });
});
