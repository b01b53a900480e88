// @plan etcd=3.7 since=3.7 seconds=230 cores=0.85
import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { dirname, join } from "node:path";
import { etcdRelease } from "../../../scripts/tools/etcd.ts";
import { tool } from "../../../scripts/tools/tool.ts";
import { startApiserver, startConfigMapWriter } from "../../rig/apiserver.ts";
import { freezeProcess } from "../../rig/freeze.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { startFleet } from "../../rig/nodes.ts";
import { mustRun } from "../../rig/process.ts";
import { stealFiles } from "../../rig/tenants.ts";
import { until } from "../../rig/wait.ts";

const startsOf = (machine) => machine.log().match(/runs as process/g).length;

namespaceTest("under kube-apiserver, nodes go from 3.5 to 3.7 and change their CA, and no request fails", async (t) => {
  await using fleet = await startFleet(3);
  const { machines, machines: [a, b] } = fleet;
  const [middle, newest] = [await etcdRelease("3.6"), await etcdRelease("3.7")];
  const oldest = fleet.program("etcd-3.5", await tool("upgradable-etcd"));
  const [six, seven] = [middle, newest].map(({ version, etcd }) => fleet.program(`etcd-${version}`, etcd));
  await fleet.form(machines, "--etcd", oldest);
  await using api = await startApiserver({ etcdUrl: a.plainUrl });
  await using writer = startConfigMapWriter(api, { pauseMs: 25 });

  const step = (name, work) =>
    t.step(name, async () => {
      await writer.waitForWrites(5);
      await work();
      await fleet.waitHealthy(machines);
      await writer.waitForWrites(5);
      assert.deepEqual(writer.failures, [], fleet.logs());
    });
  const waitForVersion = (series) =>
    until(`the cluster's version to be ${series}`, async () => (await a.expect(0, "status")).clusterVersion === series);

  await step("a skipped minor version is refused", async () => {
    assert.match((await a.expect(5, "node", "restart", "--etcd", seven)).error.message, /without 3\.6 between/);
  });

  await step("a broken program costs one member for a moment, and the other nodes stop", async () => {
    const script = `#!/bin/sh\n[ "$1" != --version ] || exec ${six} "$1"\necho "panic: broken" >&2; exit 2\n`;
    const broken = fleet.folder.write("bin/broken", script, 0o755);
    const results = await Promise.all(machines.map((each) => each.quorate(["node", "restart", "--etcd", broken])));
    const said = results.map(({ stderr }) => stderr).join("");
    assert.deepEqual(results.map(({ code }) => code).sort(), [1, 5, 5], said);
    assert.match(said, /panic: broken; the member is back on etcd 3\.5/);
    assert.deepEqual(machines.map(startsOf).sort(), [1, 1, 3]);
  });

  await step("to 3.6, on all nodes at once", async () => {
    await Promise.all(machines.map((machine) => machine.expect(0, "node", "restart", "--etcd", six)));
    await waitForVersion("3.6");
    assert.ok(readdirSync(join(b.dir, "snapshots")).some((name) => name.startsWith("before-upgrade-cp2-")));
    assert.equal((await a.expect(0, "node", "restart", "--etcd", six)).changed, false);
    assert.match((await a.expect(5, "node", "restart", "--etcd", oldest)).error.message, /downgrade/);
  });

  await step("back to 3.5 on one node, killed at each step, and then that downgrade is given up", async () => {
    const { code, kills, stderr } = await b.killAtEachStep("node", "restart", "--etcd", oldest, "--downgrade");
    assert.ok(code === 0 && kills > 0, `${kills} kills: ${stderr}`);
    const { downgradeTo, clusterVersion } = await a.expect(0, "status");
    assert.deepEqual([downgradeTo, clusterVersion, b.status().etcdVersion.slice(0, 3)], ["3.5", "3.5", "3.5"]);
    await b.expect(0, "node", "restart", "--etcd", six, "--cancel-downgrade");
    await waitForVersion("3.6");
  });

  await step("a downgrade that no node has followed is given up with no program named", async () => {
    await mustRun((await etcdRelease("3.6")).etcdctl, [
      ...["--endpoints", a.clientUrl, "--cacert", a.tls.ca, "--cert", a.tls.cert, "--key", a.tls.key],
      ...["downgrade", "enable", "3.5"],
    ]);
    await waitForVersion("3.5");
    assert.equal((await b.expect(0, "node", "restart", "--cancel-downgrade")).changed, true);
    await waitForVersion("3.6");
    assert.equal((await a.expect(0, "status")).downgradeTo, null);
  });

  await step("to 3.7, with each command killed at each step", async () => {
    const before = machines.map(startsOf);
    const results = await Promise.all(machines.map((each) => each.killAtEachStep("node", "restart", "--etcd", seven)));
    for (const { code, kills, stderr } of results) assert.ok(code === 0 && kills > 0, `${kills} kills: ${stderr}`);
    await waitForVersion("3.7");
    assert.deepEqual(machines.map(startsOf), before.map((count) => count + 1));
  });

  await step("a new CA, with the command killed at each step, stops for a client", async () => {
    const out = fleet.folder.file("client");
    const files = (dir) => ["--cacert", `${dir}/ca.crt`, "--cert", `${dir}/client.crt`, "--key", `${dir}/client.key`];
    for (const name of ["client", "forgotten"]) {
      await b.expect(0, "cert", "issue", name, "--out", fleet.folder.file(name));
    }
    // What that client has loaded. The node writes new files into its folder, sooner or later.
    const loaded = dirname(stealFiles(fleet.folder.file("forgotten")).ca);
    await a.expect(0, "health", ...files(loaded));
    const stopped = await a.killAtEachStep("cert", "rotate-ca");
    assert.equal(stopped.code, 5, stopped.stderr);
    assert.deepEqual(stopped.json().error.clients.map(({ name }) => name).sort(), ["client", "forgotten"]);
    await a.expect(0, "health", ...files(out));
    await b.expect(0, "cert", "issue", "client", "--out", out);
    assert.equal((await a.expect(5, "cert", "rotate-ca")).error.clients.length, 1);
    const { code, kills, stderr } = await b.killAtEachStep("cert", "rotate-ca", "--force");
    assert.ok(code === 0 && kills > 1, stderr);
    await a.expect(0, "health", ...files(out));
    await a.expect(7, "health", ...files(loaded));
    for (const { tls } of machines) assert.equal(Deno.readTextFileSync(tls.ca).match(/BEGIN/g).length, 1);
  });
  console.log(`${writer.acknowledged.length} writes, ${writer.failures.length} failed`);
});

namespaceTest("an upgrade and a change of the CA outlast the death of a node", async (t) => {
  await using fleet = await startFleet(3, await etcdRelease("3.6"));
  const { machines, machines: [a, b, c] } = fleet;
  const newest = await etcdRelease("3.7");
  const clusterId = await fleet.form(machines);

  await t.step("the node dies at each step of its restart", async () => {
    await using command = b.spawn(["node", "restart", "--etcd", fleet.program("etcd-3.7", newest.etcd)]);
    for (const words of ["for a snapshot", "for its turn", `etcd ${newest.version} runs`]) {
      await b.child.waitForLog(words, { intervalMs: 2, detail: () => fleet.logs() });
      await b.powerOff();
      b.start();
    }
    assert.equal((await command.exit).code, 0, command.log() + fleet.logs());
    assert.equal(await fleet.waitHealthy(machines), clusterId);
    assert.equal(b.status().etcdVersion, newest.version);
    assert.deepEqual((await a.expect(0, "maintenance", "list")).reservations, []);
    const { request, trial } = JSON.parse(Deno.readTextFileSync(join(b.dir, "settings.json")));
    assert.deepEqual([request, trial], [undefined, undefined]);
  });

  await t.step("a node that is down pauses the change of the CA", async () => {
    const before = Deno.readTextFileSync(a.tls.ca);
    await using command = a.spawn(["cert", "rotate-ca"]);
    await command.waitForLog("will now take certificates", { intervalMs: 2, timeoutMs: 120_000 });
    await c.powerOff();
    await command.kill();
    assert.match((await a.expect(4, "cert", "rotate-ca", "--timeout", "4s")).error.message, /cp3/);
    assert.ok(Deno.readTextFileSync(a.tls.ca).includes(before), "the old CA is still trusted");
    c.start();
    await a.expect(0, "cert", "rotate-ca");
    assert.equal(await fleet.waitHealthy(machines), clusterId);
    for (const { tls } of machines) assert.ok(!Deno.readTextFileSync(tls.ca).includes(before));
  });
});

namespaceTest("a change of the CA restarts nobody without a quorum, nor with two voters until told to", async () => {
  await using fleet = await startFleet(3);
  const { machines, machines: [a, b, c] } = fleet;
  await fleet.form(machines);
  await a.expect(0, "maintenance", "begin", "cp3");
  const trustsBoth = ({ tls }) => Deno.readTextFileSync(tls.ca).match(/BEGIN/g).length === 2;
  b.child.freeze();
  {
    await using _command = a.spawn(["cert", "rotate-ca"]);
    await a.child.waitFor("the first phase", () => trustsBoth(a));
  }
  await c.powerOff();
  freezeProcess(a.etcdPid);
  b.child.signal("SIGCONT");
  await b.child.waitFor("cp2 to hear of it from cp1's node", () => trustsBoth(b));
  Deno.kill(a.etcdPid, "SIGCONT");
  await a.child.waitFor("a quorum", async () => (await a.quorate(["health"])).code === 3);
  await a.expect(0, "member", "remove", "cp3", "--force");
  for (const { child } of [a, b]) await child.waitForLog("with 2 voters");
  assert.match((await a.expect(5, "cert", "rotate-ca")).error.message, /--allow-outage/);
  assert.deepEqual([a, b].map(startsOf), [1, 1]);
  await a.expect(0, "cert", "rotate-ca", "--allow-outage", "--force");
  assert.deepEqual([a, b].map(startsOf), [3, 3]);
});
