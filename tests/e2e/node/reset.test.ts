// @plan etcd=3.7 seconds=130 cores=0.55
import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { tool } from "../../../scripts/tools/tool.ts";
import { EtcdClient } from "../../rig/client.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { startFleet } from "../../rig/nodes.ts";
import { run } from "../../rig/process.ts";
import { quorateBinary } from "../../rig/quorate.ts";

namespaceTest("lost quorum is recovered by a person, and the old nodes stay out", async (t) => {
  await using fleet = await startFleet(6);
  const [a, b, c, d, e, proxy] = fleet.machines;
  const oldId = await fleet.form([a, b, c]);
  proxy.up([a, b, c], "--role", "proxy");
  await proxy.waitFor("serving");
  const issued = fleet.folder.file("client");
  await a.expect(0, "cert", "issue", "client", "--out", issued);
  const read = async ({ clientUrl }) => {
    const [ca, cert, key] = ["ca.crt", "client.crt", "client.key"].map((name) => join(issued, name));
    using client = new EtcdClient(clientUrl, { ca, cert, key });
    return await client.range("/data/");
  };
  const write = async (machine, from, to) => {
    using client = machine.client();
    for (let index = from; index < to; index++) await client.put(`/data/${index}`, `value ${index}`);
  };
  const refusal = async (machine, ...flags) => (await machine.expect(5, "node", "reset", ...flags)).error.message;
  const snapshot = fleet.folder.file("etcd.db");
  let keys, newId, lastRevision;

  await t.step("it is refused with a quorum, with newer data in reach, and with a silent voter not named", async () => {
    await write(a, 0, 50);
    assert.match(await refusal(a, "--lost", "cp2,cp3"), /has a quorum/);
    await a.expect(0, "leader", "--move-to", "cp1");
    await b.powerOff();
    await write(a, 50, 100);
    keys = await read(a);
    await a.expect(0, "snapshot", "save", "--output", snapshot);
    await c.powerOff();
    assert.match(await refusal(a, "--lost", "cp2"), /--lost cp\d,cp\d/);
    assert.match(await refusal(a, "--lost", "cp2,cp3", "--snapshot", snapshot), /this node has data that may be newer/);
    assert.equal((await a.expect(0, "node", "reset", "--lost", "cp2,cp3", "--dry-run")).changed, true);
    await a.powerOff();
    await a.moveTo(11);
    await a.up([a, b, c]).waitForLog("runs as process");
    // cp1's supervisor answers at a new address, and its etcd does not.
    Deno.kill(a.etcdPid, "SIGSTOP");
    const said = await refusal(b, "--lost", "cp1,cp3", "--peers", [a, b, c].map(({ host }) => host).join());
    await a.powerOff();
    await a.moveTo(1);
    a.up([a, b, c]);
    await a.waitFor("waiting", /quorum/);
    assert.match(said, /cp1 can be reached, and has data that is newer/);
  });

  await t.step("killed at each step, it leaves the node as it was", async () => {
    for (const name of ["copy", "own.db", "etcd"]) {
      await using command = a.spawn(["node", "reset", "--lost", "cp2,cp3"]);
      await command.waitFor(name, () => existsSync(join(a.dir, "reset.part", name)), {
        intervalMs: 1,
        timeoutMs: 60_000,
      });
      await command.kill();
      await a.waitFor("waiting", /quorum/);
      assert.equal(a.status().clusterId, oldId);
    }
  });

  await t.step("one command, and two new nodes, bring back every key", async () => {
    const { clusterId, succeeds, aside } = await a.expect(0, "node", "reset", "--lost", "cp2,cp3");
    assert.ok((newId = clusterId) !== oldId && succeeds === oldId && existsSync(join(aside, "member/wal")));
    assert.equal((await a.expect(0, "node", "reset", "--lost", "cp2,cp3")).changed, false);
    for (const machine of [d, e]) machine.up([a, d, e]);
    assert.equal(await fleet.waitHealthy([a, d, e]), newId);
    assert.deepEqual([keys.length, await read(e)], [100, keys]);
    await proxy.waitFor("serving", new RegExp(newId));
    using plain = new EtcdClient(proxy.plainUrl);
    assert.ok(await plain.put("through", "the proxy") > 1e9, "the revision is bumped");
    lastRevision = await plain.put("through", "the proxy");
  });

  await t.step("the old two return, and do not start", async () => {
    for (const machine of [b, c]) machine.start();
    for (const machine of [b, c]) {
      await machine.waitFor("out", /was reset into another/);
      assert.doesNotMatch(machine.child.log(), /runs as process/);
    }
  });

  await t.step("all are destroyed, and a snapshot and the token bring the cluster back", async () => {
    for (const machine of [a, b, c, d, e]) await machine.wipe();
    const reset = ["node", "reset", "--snapshot", snapshot, "--token-file", fleet.tokenFile, "--lost", "cp1,cp2,cp3"];
    reset.push("--peers", [a, b, c].map(({ host }) => host).join());
    // The renames that put a reset into effect follow each other too fast for anything but the kernel to stop.
    for (
      const name of [
        "reset.part",
        "reset/etcd/member",
        "reset/authority.json",
        "reset/memory.json",
        "reset/settings.json",
      ]
    ) {
      const kill = ["-f", "-P", join(b.dir, name), "-e", "trace=/rename", "-e", "inject=/rename:signal=KILL"];
      const traced = [
        ...b.enter.slice(1),
        await tool("strace"),
        "--output=/dev/null",
        ...kill,
        quorateBinary(),
        ...reset,
      ];
      const { signal, stderr } = await run("nsenter", traced, { env: b.env });
      assert.equal(signal, "SIGKILL", `${name}: ${stderr}`);
    }
    const { clusterId } = await b.expect(0, ...reset);
    // The same reset on a second machine, as etcd's own restore has taught everybody.
    await a.expect(0, ...reset);
    await b.up([a, b, c]).waitForLog("serving: ");
    a.up([a, b, c]);
    await a.waitFor("out");
    await a.powerOff();
    a.up([a, b, c], "--rejoin");
    c.up([a, b, c]);
    assert.equal(await fleet.waitHealthy([a, b, c]), clusterId);
    assert.notEqual(clusterId, newId);
    assert.deepEqual(await read(c), keys);
    using client = c.client();
    assert.ok(await client.put("after", "the rebuild") > lastRevision);
    // The snapshot is from before the first reset, so the proxy's cluster is not among those that this one succeeds.
    await proxy.powerOff();
    proxy.up([a, b, c], "--rejoin");
    await proxy.waitFor("serving", new RegExp(clusterId));
  });
});
