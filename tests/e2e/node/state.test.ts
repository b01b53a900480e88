// @plan etcd=3.7 seconds=80 cores=0.55
// Accidents to a node's state, and what its status says of trouble. They use only the released interface.
import assert from "node:assert/strict";
import { existsSync, rmSync } from "node:fs";
import { join } from "node:path";
import { tool } from "../../../scripts/tools/tool.ts";
import { EtcdClient } from "../../rig/client.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { startFleet } from "../../rig/nodes.ts";
import { spawn } from "../../rig/process.ts";
import { until } from "../../rig/wait.ts";

const read = (machine, name) => existsSync(join(machine.dir, name)) && Deno.readTextFileSync(join(machine.dir, name));
const statusOf = async (machine) => (await machine.quorate(["node", "status", "--json"])).json();

namespaceTest("one wrong character in the token file costs nothing", async () => {
  await using fleet = await startFleet(1);
  const [a] = fleet.machines;
  const clusterId = await fleet.form([a]);
  await a.child.stop(30_000);
  const [token, authority] = [read(a, "token"), read(a, "pki/authority.json")];
  // With its second copy, the node would mend it.
  rmSync(join(a.dir, "pki/token.json"), { force: true });
  Deno.writeTextFileSync(join(a.dir, "token"), token.replace(/.\n/, (last) => last[0] === "0" ? "1" : "0"));
  for (const flags of [[], ["--snapshot-keep", "9"]]) {
    await a.start(...flags).waitFor("its end, or its wait", () => !a.child.running || a.status().state === "waiting");
    assert.equal(read(a, "pki/authority.json"), authority);
    assert.equal((await a.child.exit).code, 7);
    assert.match((await statusOf(a)).why, /put the cluster's own token back in .*token"/);
  }
  a.up([a]);
  assert.equal(await fleet.waitHealthy([a]), clusterId);
});

namespaceTest("a founder that dies after each write of its state still founds", async () => {
  await using fleet = await startFleet(2);
  const { machines, machines: [a, b] } = fleet;
  await b.up(machines).waitForLog("waiting");
  const state = () => String(["settings.json", "memory.json", "pki/authority.json"].map((name) => read(a, name)));
  // A pause after each rename lets the kill come before the next write.
  const slowly = [
    "-D",
    "-f",
    "--seccomp-bpf",
    "--output=/dev/null",
    "-e",
    "trace=/rename",
    "-e",
    "inject=/rename:delay_exit=100ms",
  ];
  const up = ["node", "up", "--foreground", "--peers", `${a.host},${b.host}`, "--token-file", fleet.tokenFile];
  for (let kills = 0; kills < 3; kills++) {
    const before = state();
    const argv = [...a.enter.slice(1), await tool("strace"), ...slowly, a.binary, ...up];
    await using founder = spawn(a.enter[0], argv, { env: a.env });
    await founder.waitFor("a write", () => state() !== before, { intervalMs: 2 });
  }
  await a.powerOff();
  a.up(machines);
  await fleet.waitHealthy(machines);
});

namespaceTest("a renamed node leaves no entry behind, and refuses no joiner", async () => {
  await using fleet = await startFleet(2);
  const { machines, machines: [a, b] } = fleet;
  a.up([a], "--name", "first");
  await a.waitFor("serving");
  await a.child.stop(30_000);
  a.up(machines, "--name", a.name);
  await a.waitFor("serving");
  b.up(machines);
  await fleet.waitHealthy(machines);
  using client = a.client();
  assert.deepEqual((await client.range("/quorate/v1/nodes/")).map(({ value }) => JSON.parse(value).name), [
    "cp1",
    "cp2",
  ]);
});

namespaceTest("the status says what is wrong", async (t) => {
  await using fleet = await startFleet(3);
  const { machines, machines: [a, b, c], folder } = fleet;
  await fleet.form(machines);
  const says = (machine, words) =>
    until(`${machine.name} to say ${words}`, async () => words.test((await statusOf(machine)).why), {
      intervalMs: 500,
      detail: () => fleet.logs(),
    });

  await t.step("a node that was killed does not serve, though its successor has the lock", async () => {
    await c.powerOff();
    using lock = await Deno.open(join(c.dir, "node.lock"));
    await lock.lock(true);
    assert.equal((await c.expect(4, "node", "status")).state, "starting");
  });

  await t.step("a split", async () => {
    const pair = join(c.dir, "pki/member.pem");
    await using _rival = spawn(c.enter[0], [
      ...[...c.enter.slice(1), fleet.release.etcd, "--force-new-cluster", "--name=cp3", `--data-dir=${c.dir}/etcd`],
      ...[`--listen-client-urls=${c.clientUrl}`, `--advertise-client-urls=${c.clientUrl}`],
      ...[`--cert-file=${pair}`, `--key-file=${pair}`],
    ]);
    await says(a, /has split in two/);
  });

  await t.step("a certificate that is refused", async () => {
    for (const machine of [a, b]) {
      await machine.powerOff();
      machine.start(`--etcd-arg=--client-crl-file=${folder.file("missing.crl")}`, "--etcd-arg=--log-level=error");
    }
    await says(a, /certificate|TLS/);
  });
});

namespaceTest("a folder's path may be longer than a socket's", async () => {
  await using fleet = await startFleet(1);
  const [a] = fleet.machines;
  a.dir = fleet.folder.file("deep".repeat(40));
  await fleet.form([a]);
  await a.expect(0, "node", "restart");
  using client = new EtcdClient(a.plainUrl);
  assert.ok(await client.put("key", "value") > 0);
});
