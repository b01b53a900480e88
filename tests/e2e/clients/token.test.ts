// @plan etcd=3.7 seconds=130 cores=0.7
import assert from "node:assert/strict";
import { readdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { readContents } from "../../../lib/backup/format/contents.ts";
import { fileSource } from "../../../lib/backup/format/source.ts";
import { createCompany, KEYS } from "../../rig/company.ts";
import { journalReaches } from "../../rig/journal.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { startFleet } from "../../rig/nodes.ts";
import { admittedBy, clientFiles, stealFiles } from "../../rig/tenants.ts";
import { until } from "../../rig/wait.ts";

async function usersVersionIn(path) {
  using file = await Deno.open(path);
  return (await readContents(await fileSource(file))).authVersion;
}

namespaceTest("a cluster that was founded with a company's CA changes its token", async (t) => {
  await using fleet = await startFleet(4);
  const { machines: [a, b, c, d], folder } = fleet;
  const voters = [a, b, c];
  const company = await createCompany(folder.file("company"));
  const [first, second] = [
    await company.intermediate("first", { key: KEYS.p384 }),
    await company.intermediate("second"),
  ];
  await fleet.form(voters, "--journal", "--snapshot-to", folder.file("backups"), ...first.flags);
  d.up(voters, "--role", "proxy");
  await d.waitFor("serving");
  const newToken = async (name) => folder.write(name, (await a.quorate(["token", "new"])).stdout);
  const [oldFile, newFile] = [fleet.tokenFile, await newToken("new-token")];
  const [oldText, newText] = [oldFile, newFile].map((path) => Deno.readTextFileSync(path).trim());
  const [before, built, after, app] = ["before/etcd.db", "built.db", "after.db", "app"].map((name) =>
    folder.file(name)
  );
  Deno.mkdirSync(folder.file("before"));
  const rotate = ["token", "rotate", "--token-file", newFile, ...second.flags];
  await b.expect(0, "client", "add", "app", "--out", app, "--on-renew", "true", "--lifetime", "60s");
  // The journal looks at the users once a second, and refuses a moment between the looks around their change.
  // Until a look has seen the first user, it gives such a moment with none.
  const revision = await until("a snapshot of a moment whose users the journal can tell", async () => {
    for (const path of [before, built]) rmSync(path, { force: true });
    await a.expect(0, "snapshot", "save", "--output", before);
    const { revision } = await a.expect(0, "snapshot", "verify", before);
    await journalReaches(folder.file("backups"), revision, a.child);
    const moment = ["--from", folder.file("backups"), "--revision", String(revision)];
    const { code, stderr } = await a.quorate(["snapshot", "build", ...moment, "--output", built]);
    assert.ok(code === 0 || /users (or|and) roles/.test(stderr), stderr);
    return code === 0 && await usersVersionIn(built) === await usersVersionIn(before) && revision;
  });
  const stolen = stealFiles(app);

  await t.step("only the intermediate is trusted, and clients get the whole chain", async () => {
    assert.deepEqual(await admittedBy(voters, await company.employee("root")), [false, false, false]);
    assert.deepEqual(await admittedBy(voters, stolen), [true, true, true]);
    assert.equal(Deno.readTextFileSync(stolen.ca), Deno.readTextFileSync(first.cert));
    assert.match((await a.expect(5, "node", "up", "--dry-run", ...second.flags)).error.message, /cert rotate-ca/);
    for (const { dir } of voters) assert.ok(!readdirSync(dir).includes("founding-ca.pem"));
  });

  await t.step("it waits for every node, one that is down too, and survives its own death", async () => {
    assert.match((await a.expect(2, "token", "rotate", "--token-file", oldFile)).error.message, /present token/);
    assert.equal((await a.expect(0, ...rotate, "--dry-run")).changed, true);
    await c.powerOff();
    await b.expect(0, "token", "rotate", "--token-file", await newToken("mistaken"), "--no-wait");
    assert.equal((await d.expect(0, ...rotate, "--no-wait")).finished, false);
    const waiting = a.spawn(rotate);
    await waiting.waitForLog(/to be run on cp2 \(which was given another\), cp3\n/);
    await waiting.kill();
    const { findings } = await a.expect(3, "doctor", "--skip", "disk,network,leader,data");
    assert.ok(findings.some(({ message }) => /new token has been given to cp1, cp2, cp4/.test(message)));
    assert.match((await a.expect(5, "node", "reset", "--token-file", newFile)).error.message, /another token/);
    for (const machine of [b, c]) await machine.expect(0, ...rotate, "--no-wait");
    c.start();
    const { code, kills, stderr } = await a.killAtEachStep(...rotate);
    assert.equal(code, 0, stderr + fleet.logs());
    assert.ok(kills > 3);
    for (const machine of [b, c, d]) assert.equal((await machine.expect(0, ...rotate)).changed, false);
    await fleet.waitHealthy(voters);
  });

  await t.step("no node keeps the old token, and the new one is in no log and no key", async () => {
    await a.expect(0, "snapshot", "save", "--output", after);
    for (const machine of fleet.machines) {
      assert.equal(Deno.readTextFileSync(join(machine.dir, "token")).trim(), newText);
      for (const name of ["settings.json", "pki/token.json"]) {
        assert.ok(!Deno.readTextFileSync(join(machine.dir, name)).includes(oldText));
      }
      assert.ok(!machine.wholeLog().includes(newText) && !readdirSync(machine.dir).includes("token.next"));
    }
    assert.ok(!Deno.readTextFileSync(after).includes(newText));
    assert.deepEqual(await admittedBy(voters, stolen), [false, false, false]);
    assert.deepEqual(await admittedBy(voters, clientFiles(app)), [true, true, true]);
    assert.match((await a.expect(2, "token", "rotate", "--token-file", oldFile)).error.message, /earlier token/);
    await c.child.stop(60_000);
    c.start("--token-file", oldFile);
    await c.waitFor("serving");
    assert.match(c.wholeLog(), /keeps the cluster's present token/);
    assert.equal(Deno.readTextFileSync(join(c.dir, "token")).trim(), newText);
  });

  const peers = ["--peers", voters.map(({ host }) => host).join()];
  await t.step("the old token opens no later backup, and joins no node", async () => {
    const { tokenId } = await a.expect(0, ...rotate);
    assert.equal((await a.expect(0, "snapshot", "verify")).tokenId, tokenId);
    assert.equal((await a.expect(0, "snapshot", "drill")).tokenId, tokenId);
    assert.notEqual((await a.expect(0, "snapshot", "verify", before)).tokenId, tokenId);
    await until(
      "a new base of the journal",
      () => readdirSync(folder.file("backups/journal")).filter((name) => /^\..*\.json$/.test(name)).length > 1,
    );
    await d.wipe();
    const { error } = await d.expect(
      7,
      "node",
      "reset",
      "--snapshot",
      after,
      "--token-file",
      oldFile,
      "--lost",
      "cp1,cp2,cp3",
    );
    assert.match(error.message, new RegExp(`later token with the ID ${tokenId}`));
    d.start(...peers, "--token-file", oldFile, "--role", "proxy");
    await d.waitFor("waiting", /another token/);
    await d.wipe();
    d.start(...peers, "--token-file", newFile, "--role", "proxy");
    await d.waitFor("serving");
  });

  await t.step("the old token does not bring the old CA back from a location that has later backups", async () => {
    for (const machine of fleet.machines) await machine.wipe();
    const moment = ["--from", folder.file("backups"), "--revision", String(revision)];
    const reset = ["node", "reset", ...moment, "--lost", "cp1,cp2,cp3", "--peers", b.host];
    const { error } = await b.expect(7, ...reset, "--token-file", oldFile);
    assert.match(error.message, /later backup.*later token.*--old-token-file/);
    await b.expect(0, ...reset, "--token-file", newFile, "--old-token-file", oldFile);
    b.start();
    await b.waitFor("serving");
    assert.deepEqual([await admittedBy([b], stolen), await admittedBy([b], clientFiles(app))], [[false], [true]]);
  });

  await t.step("a reset from a lone older backup takes the old token only to open it, and makes a new CA", async () => {
    for (const machine of fleet.machines) await machine.wipe();
    const reset = [
      "node",
      "reset",
      "--snapshot",
      before,
      "--token-file",
      newFile,
      "--lost",
      "cp1,cp2,cp3",
      "--peers",
      b.host,
    ];
    assert.match((await b.expect(7, ...reset)).error.message, /needs the token with the ID \w{12}.*--old-token-file/);
    reset.push("--old-token-file", oldFile);
    assert.match((await b.expect(5, ...reset)).error.message, /present one is your own/);
    assert.match((await b.expect(5, ...reset, ...first.flags)).error.message, /which the old token opens/);
    await b.expect(0, ...reset, "--self-signed");
    b.start();
    await b.waitFor("serving");
    await b.expect(0, "cert", "renew");
    assert.deepEqual([await admittedBy([b], stolen), await admittedBy([b], clientFiles(app))], [[false], [true]]);
  });

  await t.step("and that cluster changes its token again", async () => {
    assert.equal((await b.expect(0, "token", "rotate", "--token-file", await newToken("third"))).finished, true);
    assert.deepEqual(await admittedBy([b], clientFiles(app)), [true]);
  });
});
