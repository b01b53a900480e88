// @plan etcd=3.7 seconds=70 cores=0.55
// What real machines do to a node's files, disks, addresses and clock.
import assert from "node:assert/strict";
import { X509Certificate } from "node:crypto";
import { cpSync, existsSync, lstatSync, readdirSync, renameSync, rmSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { openAuthority, sealAuthority } from "../../../lib/node/pki/authority.ts";
import { makeCertificate } from "../../../lib/net/x509.ts";
import { EtcdClient } from "../../rig/client.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { startFleet } from "../../rig/nodes.ts";
import { mustRun } from "../../rig/process.ts";
import { until } from "../../rig/wait.ts";

const halt = (machine) => machine.child.stop(60_000);
const read = ({ dir }, name) => Deno.readTextFileSync(join(dir, name));
const write = ({ dir }, name, text) => Deno.writeTextFileSync(join(dir, name), text);
const runOn = (machine, ...argv) => mustRun(machine.enter[0], [...machine.enter.slice(1), ...argv]);

async function memberIdOf(machine) {
  using client = machine.client();
  return await client.memberId();
}

async function assertKept(machine) {
  await machine.waitFor("serving");
  using client = new EtcdClient(machine.plainUrl);
  assert.equal(await client.get("key"), "kept");
}

namespaceTest("a lone node rebuilds its own files, and outlasts a wrong date", async (t) => {
  await using fleet = await startFleet(1);
  const [a] = fleet.machines;
  const clusterId = await fleet.form([a], "--snapshot-keep", "7");
  using client = a.client();
  await client.put("key", "kept");
  const names = ["settings.json", "token", "pki/authority.json", "pki/ca.crt", "pki/member.pem", "pki/client.pem"]
    .concat("memory.json", "status.json", "backups.json", "proxy/state.json");
  const [token, ca] = [read(a, "token"), read(a, "pki/ca.crt")];
  const accidents = {
    "emptied": (name) => write(a, name, ""),
    "deleted": (name) => rmSync(join(a.dir, name), { force: true }),
    "one character changed": (name) => {
      const text = read(a, name);
      const at = name === "token" || name.startsWith("pki") ? text.length >> 1 : 0;
      write(a, name, text.slice(0, at) + (text[at] === "0" ? "1" : "0") + text.slice(at + 1));
    },
  };
  for (const [accident, befall] of Object.entries(accidents)) {
    await t.step(`every file ${accident}`, async () => {
      await halt(a);
      for (const name of names.filter((name) => existsSync(join(a.dir, name)))) befall(name);
      await a.start().waitForLog("serving: ", { detail: () => fleet.logs() });
      await assertKept(a);
      const status = await a.expect(0, "node", "status");
      assert.deepEqual([status.clusterId, read(a, "token"), read(a, "pki/ca.crt")], [clusterId, token, ca]);
      assert.ok(status.settings.includes("--snapshot-keep=7"));
      assert.match(a.child.log(), /pki\/authority\.json was (damaged|missing).*made again from etcd's data/);
    });
  }

  for (const [when, days] of [["starts in three days", 3], ["has ended", -4000]]) {
    await t.step(`a CA that ${when}, as a founder's wrong clock has made it`, async () => {
      await halt(a);
      const authority = openAuthority(read(a, "pki/authority.json"), token.trim(), "the test");
      const { key, cert } = authority.ca;
      const commonName = /CN=(.*)/.exec(new X509Certificate(cert).subject)[1];
      const fromMs = Date.now() + days * 86_400_000;
      const misdated = await makeCertificate({ key, commonName, fromMs, untilMs: fromMs + 3650 * 86_400_000 });
      const changed = { ...authority, generation: authority.generation + 1, ca: { key, cert: misdated } };
      write(a, "pki/authority.json", sealAuthority(changed, token.trim()));
      a.start();
      await assertKept(a);
      const out = fleet.folder.file(`client${days}`);
      await a.expect(0, "cert", "issue", "app", "--out", out);
      using issued = new EtcdClient(a.clientUrl, {
        ca: `${out}/ca.crt`,
        cert: `${out}/client.crt`,
        key: `${out}/client.key`,
      });
      assert.equal(await issued.get("key"), "kept");
      assert.ok((await a.expect(0, "node", "status")).repairs.some(({ kind }) => kind === "clock"));
    });
  }
});

namespaceTest("disks of their own, and clones", async (t) => {
  await using fleet = await startFleet(3);
  const { machines, machines: [a, b, c], folder } = fleet;
  const [ssd, disk, dataOf] = [folder.file("ssd"), folder.file("disk"), ({ dir }) => join(dir, "etcd")];
  for (const path of [ssd, disk, dataOf(a), b.dir]) Deno.mkdirSync(path, { recursive: true, mode: 0o700 });
  const mount = () => runOn(a, "mount", "-n", "--bind", disk, dataOf(a));
  await mount();
  symlinkSync(ssd, dataOf(b));
  await fleet.form(machines);
  using client = c.client();
  await client.put("key", "kept");

  await t.step("a disk that is late costs no voter", async () => {
    const cases = [
      [a, () => runOn(a, "umount", "-n", dataOf(a)), mount, /nothing is mounted at/],
      [b, () => renameSync(ssd, `${ssd}.away`), () => renameSync(`${ssd}.away`, ssd), /ssd" is not there/],
    ];
    for (const [machine, takeAway, bringBack, words] of cases) {
      const id = await memberIdOf(machine);
      await halt(machine);
      await takeAway();
      // Such as the files that were copied to the disk, and never deleted.
      if (machine === a) folder.write("cp1/node/etcd/member/wal/0-0.wal", "");
      machine.start();
      await machine.waitFor("waiting", words);
      assert.match((await machine.expect(5, "node", "reset")).error.message, words);
      await bringBack();
      await fleet.waitHealthy(machines);
      assert.equal(await memberIdOf(machine), id);
    }
  });

  await t.step("a clone does not run as its source, and can become a node of its own", async () => {
    const spare = await fleet.addMachine();
    await halt(c);
    cpSync(c.dir, spare.dir, { recursive: true, filter: (path) => !path.endsWith(".sock") });
    c.start();
    await fleet.waitHealthy([a, b, c]);
    spare.up(machines);
    await spare.waitFor("out", /copy of that of cp3.*--rejoin --name/);
    await halt(spare);
    await halt(c);
    spare.start();
    await spare.waitFor("out", /copy of that of cp3/);
    await halt(spare);
    assert.doesNotMatch(spare.log(), /runs as process/);
    c.start();
    await fleet.waitHealthy([a, b, c]);
    spare.start("--rejoin", "--name", spare.name);
    await fleet.waitHealthy(machines);
    await spare.expect(0, "node", "leave");
    await until("cp1 to note the leave", () => !read(a, "memory.json").includes(spare.host));
  });

  await t.step("a reset keeps every write in the survivor's log, and a rejoin stays on its own disk", async () => {
    using own = a.client();
    for (let n = 0; n < 50; n++) await own.put(`order/${n}`, "paid");
    for (const machine of [a, b, c]) Deno.kill(machine.etcdPid, "SIGSTOP");
    await Promise.all(machines.map((machine) => machine.powerOff()));
    await a.expect(0, "node", "reset", "--lost", "cp2,cp3");
    a.start();
    await assertKept(a);
    using after = a.client();
    assert.equal((await after.range("order/")).length, 50);
    b.start("--rejoin");
    await fleet.waitHealthy([a, b]);
    assert.ok(lstatSync(dataOf(b)).isSymbolicLink());
    for (const path of [disk, ssd]) {
      assert.deepEqual(readdirSync(path).sort(), ["aside", "member"]);
      assert.ok(existsSync(join(path, "aside", readdirSync(join(path, "aside"))[0], "member/snap/db")));
    }
  });
});
