// @plan etcd=3.7 seconds=19 cores=0.45
// The files that people have at hand, in place of a snapshot.
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { DatabaseSync } from "node:sqlite";
import { generateIdentity, identityToRecipient } from "age-encryption";
import { tool } from "../../../scripts/tools/tool.ts";
import { fill } from "../../rig/client.ts";
import { startCluster } from "../../rig/cluster.ts";
import { mustRun } from "../../rig/process.ts";
import { quorate } from "../../rig/quorate.ts";
import { recordPath, snapshot, withRestoreTool } from "../../rig/snapshots.ts";
import { until } from "../../rig/wait.ts";

Deno.test("what holds etcd's keys is read, and anything else is named", async (t) => {
  await using cluster = await startCluster({ size: 1, tls: true, noFsync: true, flags: ["--snapshot-count=5"] });
  const { folder, members: [member] } = cluster;
  await fill(cluster, 1_000_000, { valueBytes: 1000 });
  await cluster.etcdctl(["put", "key", "value"]);
  const { place } = (await snapshot(["save", folder.file("backups"), ...cluster.quorateFlags])).json();
  const inData = (name, ending) =>
    join(
      member.dataDir,
      "member",
      name,
      readdirSync(join(member.dataDir, "member", name)).find((file) => file.endsWith(ending)),
    );
  const raftSnapshot = await until("one of raft's snapshots", () => inData("snap", ".snap"));
  await member.stop();
  const get = (file, ...flags) => quorate(["kv", "get", "key", "--snapshot", file, ...flags]);

  await t.step("a stopped member's database", async () => {
    const { stdout, stderr } = await get(inData("snap", "db"));
    assert.deepEqual([stdout, /has no checksum/.test(stderr)], ["value", true], stderr);
    assert.equal((await quorate(["du", "--snapshot", inData("snap", "db")])).code, 0);
  });

  await t.step("an armored age file, however an editor or a mail has saved it", async () => {
    const identity = await generateIdentity();
    const key = ["--identity-file", folder.write("key", identity, 0o600)];
    const { stdout: text } = await mustRun(await tool("age"), [
      "--armor",
      "-r",
      await identityToRecipient(identity),
      place,
    ]);
    const windows = `\ufeff${text.replaceAll("\n", "\r\n")}`;
    const forms = [
      text,
      text.trimEnd(),
      windows,
      Buffer.from(windows, "utf16le"),
      `\n${text.replaceAll("\n", " \n")}\n`,
    ];
    for (const [index, form] of forms.entries()) {
      const { stdout, stderr } = await get(folder.write("armored", form), ...key);
      assert.equal(stdout, "value", `form ${index}: ${stderr}`);
    }
    await snapshot(
      ["restore", folder.file("armored"), ...key, "--data-dir", folder.file("data")],
      0,
      withRestoreTool(cluster),
    );
    assert.equal((await get(folder.file("armored"))).code, 7);
    const middle = text.indexOf("\n", text.length / 2) + 1;
    const changed = text.slice(0, middle) + (text[middle] === "A" ? "B" : "A") + text.slice(middle + 1);
    for (const damaged of [text.slice(0, middle), changed]) {
      await snapshot(["verify", folder.write("damaged", damaged), ...key], 2);
    }
  });

  await t.step("the rest", async () => {
    const sqlite = new DatabaseSync(folder.file("state.db"));
    sqlite.exec("create table kine (id integer)");
    sqlite.close();
    await mustRun(await tool("openssl"), [
      "enc",
      "-aes-256-cbc",
      "-pbkdf2",
      "-k",
      "test",
      "-in",
      place,
      "-out",
      folder.file("enc"),
    ]);
    await mustRun("tar", ["-cf", folder.file("backup.tar"), "-C", folder.path, "backups"]);
    const cases = [
      [inData("wal", ".wal"), /write-ahead log/],
      [raftSnapshot, /raft's \.snap files/],
      [member.dataDir, /member\/snap\/db/],
      [recordPath(place), /a snapshot's record/],
      [folder.file("state.db"), /an SQLite database/],
      [folder.file("enc"), /encrypted with openssl/],
      [folder.file("backup.tar"), /tar must unpack/],
      [cluster.tls.key, /a key in PEM/],
      [folder.write("pasted", readFileSync(place, "base64")), /in base64/],
      [folder.write("downloaded", "<!doctype html><title>404</title>"), /a page of HTML/],
      [folder.write("unfinished", new Uint8Array(65_536)), /starts with zeros/],
    ];
    for (const [file, what] of cases) {
      for (const { code, stderr } of [await get(file), await quorate(["snapshot", "verify", file])]) {
        assert.equal(code, 2, stderr);
        assert.match(stderr, what);
      }
    }
  });
});
