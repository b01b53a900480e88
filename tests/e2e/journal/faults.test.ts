// @plan etcd=3.7 seconds=144 cores=0.4
import assert from "node:assert/strict";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { generateIdentity, identityToRecipient } from "age-encryption";
import { tool } from "../../../scripts/tools/tool.ts";
import { base64, fill, startGrpcWriter } from "../../rig/client.ts";
import { startCluster } from "../../rig/cluster.ts";
import { mountDisk } from "../../rig/disk.ts";
import { follow, gateway, journalReaches, segmentsIn, startRestored, stateOf } from "../../rig/journal.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { mustRun } from "../../rig/process.ts";
import { quorate, spawnQuorate } from "../../rig/quorate.ts";
import { startS3 } from "../../rig/s3.ts";
import { flipByte, snapshot } from "../../rig/snapshots.ts";
import { until } from "../../rig/wait.ts";

const FAST = ["--flush-every", "100ms"];

Deno.test("a journal hides no gap", async (t) => {
  await using cluster = await startCluster({ size: 1 });
  const [member] = cluster.members;
  const location = cluster.folder.file("backups");
  const put = async (value, more = {}) =>
    Number(
      (await gateway(member.clientUrl, "kv/put", { key: base64("key"), value: base64(value), ...more })).header
        .revision,
    );
  const build = (code, ...flags) =>
    snapshot(["build", "--from", location, "--output", cluster.folder.file("built.db"), ...flags], code);
  const valueAt = async (...flags) => (await quorate(["kv", "get", "key", "--from", location, ...flags])).stdout;
  await using running = new AsyncDisposableStack();
  const start = async (...flags) => {
    const follower = running.use(follow(cluster, location, [...FAST, ...flags]));
    await follower.waitForLog(/journalling|stands by/);
    return follower;
  };
  let follower = await start("--node-name", "first");
  const stored = async (value) => {
    const revision = await put(value);
    await journalReaches(location, revision, follower);
    return revision;
  };

  await t.step("a time gives what was there then, and the same moment the same bytes", async () => {
    const revision = await stored("before");
    const time = new Date().toISOString();
    await stored("after");
    assert.deepEqual([await valueAt("--at", time), await valueAt()], ["before", "after"]);
    const [first, second] = [
      (await build(0, "--at", time)).json(),
      (await build(0, "--revision", `${revision}`)).json(),
    ];
    assert.deepEqual([first.revision, first.sha256], [revision, second.sha256]);
    await build(6, "--at", "1h");
    assert.match(
      (await quorate(["kv", "get", "key", "--from", `${location}/journal`])).stderr,
      /give the location above/,
    );
    await build(2, "--at", "2026-01-01T03:00:00");
  });

  await t.step("one node writes, and another takes over", async () => {
    const second = await start("--node-name", "second");
    assert.match(second.log(), /first writes this journal/);
    await follower.kill();
    follower = second;
    await put("in the pause");
    const time = new Date().toISOString();
    await stored("taken over");
    const { code, stderr } = await quorate(["kv", "get", "key", "--from", location, "--at", time]);
    assert.equal(code, 6);
    assert.equal(await valueAt("--revision", /was away .* --revision (\d+),/.exec(stderr)[1]), "after");
    assert.equal((await journalReaches(location, 1, follower)).length, 1);
  });

  await t.step("one huge revision, and a lease whose TTL was never learned", async () => {
    await fill(cluster, 30_000, { prefix: `/many/${"long".repeat(25)}/`, valueBytes: 1 });
    await journalReaches(location, await put("many"), follower);
    await follower.stop();
    const { ID } = await gateway(member.clientUrl, "lease/grant", { TTL: 500 });
    const leased = await put("leased", { lease: ID });
    await gateway(member.clientUrl, "lease/revoke", { ID });
    await gateway(member.clientUrl, "kv/deleterange", { key: base64("/many/"), range_end: base64("/many0") });
    follower = await start();
    await stored("emptied");
    assert.equal((await quorate(["kv", "list", "/many/", "--count", "--from", location])).stdout, "0\n");
    await using restored = await startRestored(cluster, ["--from", location, "--revision", `${leased}`]);
    assert.equal((await gateway(restored.url, "lease/timetolive", { ID })).grantedTTL, "60");
    assert.deepEqual(restored.result.json().guessedLeases, { ended: [ID], unknown: [] });
    assert.equal(
      (await stateOf(restored.url, leased)).kvs.length,
      (await stateOf(member.clientUrl, leased)).kvs.length,
    );
  });

  await t.step("small segments are merged", async () => {
    const before = segmentsIn(location);
    await using writer = startGrpcWriter(member.clientUrl);
    const early = await until("a new segment", () => segmentsIn(location).find((path) => !before.includes(path)));
    await until("a merge", () => !existsSync(early), { timeoutMs: 90_000 });
    await writer.stop();
    await stored("merged");
    const listed = await quorate(["kv", "list", writer.prefix, "--count", "--from", location]);
    assert.ok(Number(listed.stdout) >= writer.acknowledged.length && writer.acknowledged.length > 0, listed.stderr);
  });

  await t.step("a damaged or missing segment is named, with the last moment that can be had", async () => {
    await follower.stop();
    const victim = segmentsIn(location).filter((path) => !/\.(\d+)-\1\./.test(path)).at(1);
    const lastRevision = Number(/\.(\d+)-/.exec(basename(victim))[1]);
    flipByte(victim, -1);
    for (const { error } of [(await build(2)).json(), (await snapshot(["verify", "--from", location], 2)).json()]) {
      assert.deepEqual([error.place, error.lastRevision], [victim, lastRevision]);
    }
    flipByte(victim, -1);
    Deno.renameSync(victim, `${location}/away`);
    assert.match(
      (await build(2)).json().error.message,
      new RegExp(`revisions? ${lastRevision + 1} .*missing.*--revision ${lastRevision},`),
    );
    assert.equal((await snapshot(["verify", "--latest", location], 2)).json().error.problem, "missing");
    assert.equal((await build(0, "--revision", `${lastRevision}`)).json().revision, lastRevision);
    Deno.renameSync(`${location}/away`, victim);
  });

  await t.step("a compaction while nobody followed begins a new chain", async () => {
    const lost = await put("lost");
    await put("also lost");
    await gateway(member.clientUrl, "kv/compaction", { revision: await put("kept") });
    follower = await start();
    await follower.waitForLog("has a gap");
    const spans = await journalReaches(location, await put("new chain"), follower);
    assert.equal(new Set(spans.map(({ chain }) => chain)).size, 2);
    assert.match((await build(6, "--revision", `${lost}`)).json().error.message, /the last before it is --revision/);
  });

  await t.step("so does a history that was rewritten under the same cluster ID", async () => {
    await follower.stop();
    await member.stop();
    await mustRun("cp", ["-a", member.dataDir, `${member.dataDir}.copy`]);
    await member.start();
    follower = await start();
    const revision = await stored("first history");
    await follower.stop();
    await member.stop();
    member.dataDir += ".copy";
    await member.start({ flags: ["--force-new-cluster"] });
    while (await put("second history") < revision + 3);
    follower = await start();
    await follower.waitForLog("is no longer what was journalled");
    await stored("second goes on");
    assert.deepEqual([await valueAt("--revision", `${revision}`), await valueAt()], [
      "first history",
      "second goes on",
    ]);
  });

  await t.step("an idle journal stays fresh, and pruning keeps a whole chain", async () => {
    const before = (await journalReaches(location, 1, follower))[0];
    await until("a heartbeat", async () => (await journalReaches(location, 1, follower))[0].until > before.until, {
      intervalMs: 500,
    });
    await follower.stop();
    assert.equal(
      (await snapshot(["verify", "--from", location, "--max-age", "1ms"], 1)).json().error.problem,
      "too-old",
    );
    assert.equal((await snapshot(["prune", location, "--keep", "1", ...cluster.quorateFlags])).json().pruned.length, 2);
    assert.ok(segmentsIn(location).every((path) => path.includes(before.chain)));
    assert.equal(
      (await snapshot(["verify", "--from", location, "--max-age", "1h"])).json().journal.toRevision,
      before.toRevision,
    );
    assert.equal(await valueAt(), "second goes on");
  });

  await t.step("a damaged end, or a new key, begins a new chain", async () => {
    Deno.writeTextFileSync(segmentsIn(location).at(-1), "");
    follower = await start();
    await follower.waitForLog(/a new chain begins, since .* is damaged/);
    await stored("healed");
    await follower.stop();
    assert.equal(await valueAt(), "healed");
    assert.match((await quorate(["kv", "history", "key", "--from", location])).stderr, /other chains are not read/);
    follower = await start("--encrypt-to", await identityToRecipient(await generateIdentity()));
    await follower.waitForLog("--encrypt-to has changed");
  });
});

namespaceTest("a journal resumes after a full disk, and age keeps it from the node", async (t) => {
  await using cluster = await startCluster({ size: 1 });
  const { folder, members: [{ clientUrl }] } = cluster;
  await using disk = await mountDisk(folder.file("disk"), 4e6);
  const location = join(disk.path, "backups");
  const age = await tool("age");
  const keygen = (name) =>
    mustRun(age.replace(/launch$/, "usr/bin/age").replace(/age$/, "age-keygen"), ["-o", folder.file(name)]);
  const [recipient] = /age1\w+/.exec((await keygen("key")).stderr);
  await keygen("other");
  const put = async (value) =>
    Number((await gateway(clientUrl, "kv/put", { key: base64("key"), value: base64(value) })).header.revision);
  await put("secret in the snapshot");
  const save = ["snapshot", "save", location, "--encrypt-to", recipient, ...cluster.quorateFlags];
  await using follower = spawnQuorate([...save, "--follow", ...FAST]);
  await follower.waitForLog("journalling");
  const reached = (revision) =>
    until(
      "its segment",
      () => segmentsIn(location).some((path) => Number(/-(\d+)\.\d+\.\w+\.\w+\.seg/.exec(path)[1]) >= revision),
      { detail: () => follower.log() },
    );
  await reached(await put("secret in a segment"));
  assert.throws(() => Deno.writeFileSync(join(location, "filler"), new Uint8Array(5e6)));
  await put("secret on a full disk");
  await follower.waitForLog("no space left");
  Deno.removeSync(join(location, "filler"));
  await reached(await put("the last secret"));
  assert.doesNotMatch(follower.log(), /new chain/);
  await follower.stop();
  await snapshot([...save.slice(1), "--compress"]);
  const copy = folder.file("copy");
  await mustRun("cp", ["-a", location, copy]);
  const key = ["--identity-file", folder.file("key")];

  await t.step("no file has a secret, and age opens them", async () => {
    const files = readdirSync(copy, { recursive: true, withFileTypes: true }).filter((entry) => entry.isFile()).map((
      { parentPath, name },
    ) => join(parentPath, name));
    assert.deepEqual(files.filter((path) => readFileSync(path).includes("secret")), []);
    const opened = await Promise.all(
      files.filter((path) => path.endsWith(".age")).map((path) => mustRun(age, ["-d", "-i", folder.file("key"), path])),
    );
    for (const where of ["in the snapshot", "in a segment", "on a full disk"]) {
      assert.ok(opened.some(({ stdout }) => stdout.includes(where)), where);
    }
  });

  await t.step("it is verified without the key, and read only with it", async () => {
    const { encrypted, place, journal } = (await snapshot(["verify", "--latest", copy])).json();
    assert.ok(encrypted && journal);
    await snapshot(["verify", "--latest", copy, ...key]);
    for (const flags of [[], ["--identity-file", folder.file("other")]]) {
      assert.equal((await quorate(["kv", "get", "key", "--from", copy, ...flags])).code, 7);
    }
    assert.equal((await quorate(["kv", "get", "key", "--snapshot", place, ...key])).stdout, "the last secret");
    const history = await quorate(["kv", "history", "key", "--from", copy, ...key]);
    assert.equal(history.stdout.match(/put/g)?.length, 4, history.stderr);
    await using restored = await startRestored(cluster, [place, ...key]);
    assert.ok((await stateOf(restored.url)).kvs.some(({ value }) => value === base64("the last secret")));
    flipByte(place, -1);
    for (const flags of [[], key]) await snapshot(["verify", place, ...flags], 2);
  });
});

Deno.test("when all members are destroyed under load, the journal has every write that it was sent", async () => {
  await using cluster = await startCluster();
  await using s3 = await startS3();
  const locations = [cluster.folder.file("backups"), "s3://backups/etcd"];
  await using running = new AsyncDisposableStack();
  const followers = locations.map((location) => running.use(follow(cluster, location, [], s3)));
  for (const follower of followers) await follower.waitForLog("journalling");
  await using writer = startGrpcWriter(cluster.endpoints);
  await writer.waitForWrites(100);
  const surely = writer.acknowledged.map(({ key }) => key);
  await writer.waitForWrites(200);
  await Promise.all(cluster.members.map((member) => member.wipe()));
  await writer.stop();
  for (const [index, location] of locations.entries()) {
    await followers[index].waitForLog("is interrupted");
    await using restored = await startRestored(cluster, ["--from", location], s3.env);
    const keys = new Set((await stateOf(restored.url)).kvs.map(({ key }) => atob(key)));
    assert.deepEqual(surely.filter((key) => !keys.has(key)), []);
  }
});

Deno.test("a journal that is stopped in good order has every write, on S3 too", async () => {
  await using cluster = await startCluster({ size: 1, noFsync: true });
  await using s3 = await startS3();
  await using follower = follow(cluster, "s3://backups/etcd", [], s3);
  await follower.waitForLog("journalling");
  const keys = await fill(cluster, 3_000_000, { valueBytes: 1000 });
  await follower.stop();
  const listed = await quorate(["kv", "list", "/fill/", "--count", "--from", "s3://backups/etcd"], s3);
  assert.equal(listed.stdout, `${keys}\n`, follower.log());
});

Deno.test("a writer that is stopped between two tries tries again, and says if that fails", async () => {
  await using cluster = await startCluster({ size: 1, noFsync: true });
  const location = cluster.folder.file("backups");
  for (const mended of [true, false]) {
    await using follower = follow(cluster, location, FAST);
    await follower.waitForLog("journalling");
    Deno.renameSync(location, `${location}.away`);
    await cluster.etcdctl(["put", "key", `mended: ${mended}`]);
    await follower.waitForLog(/(is interrupted[^]*){3}/);
    follower.freeze();
    if (mended) Deno.renameSync(`${location}.away`, location);
    assert.equal(/may lack the cluster's last changes/.test((await follower.stop()).stderr), !mended, follower.log());
  }
  assert.equal((await quorate(["kv", "get", "key", "--from", `${location}.away`])).stdout, "mended: true");
});
