// @plan etcd=3.7 seconds=12 cores=0.45
import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { PATHS } from "../../../lib/k3s/format.ts";
import { BOOTSTRAP_SAMPLE as sample } from "../../rig/bootstrap-sample.ts";
import { startCluster } from "../../rig/cluster.ts";
import { quorate } from "../../rig/quorate.ts";
import { tempFolder } from "../../rig/temp.ts";

const PAST = new Date("2024-05-06T07:08:09.250Z");
const FILES = Object.values(PATHS).filter((path) => !path.includes("encryption"));

Deno.test("bootstrap save, restore and check", async (t) => {
  await using cluster = await startCluster({ size: 1 });
  using folder = tempFolder();
  const serverFolder = (name: string) => {
    for (const path of FILES) Deno.utimeSync(folder.write(`${name}/${path}`, `${path} of ${name}\n`), PAST, PAST);
    return name;
  };
  const bootstrap = (verb: string, dir: string, flags: string[] = [], token = sample.passphrase) =>
    quorate(["bootstrap", verb, "--dir", folder.file(dir), "--json", ...cluster.quorateFlags, ...flags], {
      env: { K3S_TOKEN: token },
    });
  const stored = async () => (await cluster.etcdctl(["get", "--prefix", "/bootstrap"])).stdout;
  const read = (path: string) => Deno.readTextFileSync(folder.file(path));
  const nodes = ["a", "b", "c"].map(serverFolder);
  let winner = "";

  await t.step("an empty cluster, a dry run and a folder without a CA store nothing", async () => {
    assert.equal((await bootstrap("check", "a")).code, 6);
    assert.equal((await bootstrap("save", "a", ["--dry-run"])).json().changed, true);
    Deno.removeSync(folder.file(serverFolder("partial"), "tls/client-ca.key"));
    const result = await bootstrap("save", "partial");
    assert.equal(result.code, 2);
    assert.match(result.stderr, /lacks tls\/client-ca.key/);
    assert.equal(await stored(), "");
  });

  await t.step("of racing nodes one wins, and its rerun changes nothing", async () => {
    const results = await Promise.all(nodes.map((node) => bootstrap("save", node)));
    assert.deepEqual(results.map(({ code }) => code).sort(), [0, 5, 5]);
    winner = nodes[results.findIndex(({ code }) => code === 0)];
    const before = await stored();
    assert.match(before, new RegExp(`^${sample.key}\n[0-9a-f]{16}:[A-Za-z0-9+/=]+\n$`));
    const again = await bootstrap("save", winner, [], `K10${"a".repeat(64)}::server:${sample.passphrase}`);
    assert.equal(again.json().changed, false, again.stderr);
    assert.equal(await stored(), before);
  });

  await t.step("another token is denied, and changes nothing", async () => {
    const before = await stored();
    assert.equal((await bootstrap("save", winner, [], "other")).code, 7);
    assert.equal((await bootstrap("restore", "new", [], "other")).code, 7);
    assert.equal((await bootstrap("restore", "new", [], "abcdef.0123456789abcdef")).code, 2);
    assert.equal(await stored(), before);
    assert.equal(existsSync(folder.file("new")), false);
  });

  await t.step("restore writes k3s's modes and times", async () => {
    assert.equal((await bootstrap("restore", "new", ["--dry-run"])).json().changed, true);
    assert.equal(existsSync(folder.file("new")), false);
    assert.equal((await bootstrap("restore", "new")).json().changed, true);
    for (const path of FILES) {
      const { mode, mtime } = Deno.statSync(folder.file("new", path));
      assert.deepEqual([read(`new/${path}`), mode! & 0o777, mtime], [read(`${winner}/${path}`), 0o600, PAST]);
    }
    for (const dir of ["new", "new/tls", "new/cred"]) {
      assert.equal(Deno.statSync(folder.file(dir)).mode! & 0o777, 0o700);
    }
    assert.equal((await bootstrap("restore", "new")).json().changed, false);
    assert.equal((await bootstrap("check", "new")).code, 0);
  });

  await t.step("check names what differs, and a newer file stops the whole restore", async () => {
    folder.write("new/tls/service.key", "rotated");
    Deno.removeSync(folder.file("new/cred/passwd"));
    const check = await bootstrap("check", "new");
    assert.equal(check.code, 5);
    assert.deepEqual(check.json().error.files.filter(({ state }: { state: string }) => state !== "same"), [
      { path: "cred/passwd", state: "missing" },
      { path: "tls/service.key", state: "newer" },
    ]);
    assert.equal((await bootstrap("restore", "new")).code, 5);
    assert.deepEqual([read("new/tls/service.key"), existsSync(folder.file("new/cred/passwd"))], ["rotated", false]);
    assert.equal((await bootstrap("restore", "new", ["--force"])).code, 0);
    assert.equal(read("new/tls/service.key"), read(`${winner}/tls/service.key`));
  });

  await t.step("k3s's lock is left alone, and a value that it stored is read", async () => {
    await cluster.etcdctl(["put", sample.key, ""]);
    assert.equal((await bootstrap("save", "a")).code, 5);
    await cluster.etcdctl(["put", sample.key, sample.value]);
    folder.write("sample/token", `${sample.passphrase}\r\n`);
    const result = await bootstrap("restore", "sample", [], "");
    assert.equal(result.code, 0, result.stderr);
    assert.equal(read("sample/tls/etcd/server-ca.crt"), "hello\n");
  });
});
