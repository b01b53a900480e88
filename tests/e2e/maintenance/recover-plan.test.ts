// @plan etcd=3.7 seconds=20 cores=0.3
import assert from "node:assert/strict";
import { cpSync, readdirSync, readFileSync } from "node:fs";
import { basename } from "node:path";
import { parseMeta } from "../../../lib/backup/format/bolt.ts";
import { readWalPosition } from "../../../lib/etcd/wal.ts";
import { startCluster } from "../../rig/cluster.ts";
import { gateway } from "../../rig/journal.ts";
import { UNCHECKED } from "../../rig/member-command.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { quorate } from "../../rig/quorate.ts";
import { until } from "../../rig/wait.ts";

namespaceTest("the plan for lost quorum names the survivor with the last write, and works", async () => {
  await using cluster = await startCluster({ size: 4 });
  const plan = (...flags: string[]) => quorate(["recover", "plan", ...flags, ...cluster.quorateFlags]);
  const refused = await plan();
  assert.deepEqual([refused.code, refused.stdout], [5, ""]);

  const leader = await cluster.leader();
  const [behind, ahead, other] = await cluster.followers();
  await cluster.network.isolate(behind);
  const value = "write".repeat(300);
  await cluster.etcdctl(["put", "last", value], { member: ahead });
  await leader.kill();
  await other.kill();

  const { seedId, survivors, silent } = (await plan("--json")).json();
  assert.equal(seedId, ahead.id);
  const ids = (members: { id: string }[]) => members.map(({ id }) => id);
  assert.deepEqual(ids(survivors), [ahead.id, behind.id]);
  assert.deepEqual(ids(silent).sort(), [leader.id, other.id].sort());
  assert.match((await plan()).stdout, new RegExp(`On ${ahead.name} .*--force-new-cluster`));

  const commitLog = async (path, ...flags) =>
    (await quorate(["recover", "commit-log", "--json", "--data-dir", path, ...flags])).json();
  assert.match((await commitLog(ahead.dataDir)).error.message, /is using .*; stop it first/);

  await behind.kill();
  await ahead.kill();
  const fromDisk = (...paths) => quorate(["recover", "plan", "--json", ...paths.flatMap((at) => ["--data-dir", at])]);
  const { clusterId, folders } = (await fromDisk(`${behind.dataDir}/member/wal`, ahead.dataDir)).json();
  assert.deepEqual([clusterId, folders.map(({ memberId }) => memberId)], [cluster.id, [ahead.id, behind.id]]);
  assert.ok(folders[0].index >= survivors[0].raftIndex && folders[1].index < survivors[0].raftIndex);
  assert.deepEqual(folders.map(({ damaged }) => damaged), [false, false]);
  const spoilt = cluster.folder.file("spoilt");
  cpSync(`${ahead.dataDir}/member/wal`, spoilt, { recursive: true, filter: (path) => !path.endsWith(".tmp") });
  const log = `${spoilt}/${readdirSync(spoilt)[0]}`;
  const bytes = readFileSync(log);
  bytes[bytes.lastIndexOf("write")]++;
  Deno.writeFileSync(log, bytes);
  const ranked = (await fromDisk(spoilt, behind.dataDir)).json().folders;
  assert.deepEqual(ranked.map(({ memberId, damaged }) => [memberId, damaged]), [[behind.id, false], [ahead.id, true]]);
  assert.equal((await fromDisk(ahead.dataDir, cluster.folder.path)).json().error.kind, "not-found");

  const torn = cluster.folder.file("torn");
  Deno.mkdirSync(torn);
  const whole = readFileSync(`${ahead.dataDir}/member/wal/${basename(log)}`);
  Deno.writeFileSync(`${torn}/${basename(log)}`, whole.fill(0, whole.indexOf(value) + 100));
  const [best, second] = (await fromDisk(torn, ahead.dataDir)).json().folders;
  assert.deepEqual([best.path, second.damaged, second.index < best.index], [ahead.dataDir, false, true]);

  assert.match((await commitLog(spoilt)).error.message, /is torn or damaged/);
  assert.ok(bytes.equals(readFileSync(log)));
  const entries = folders[0].index - folders[0].commit;
  for (const flags of [["--dry-run"], []]) assert.equal((await commitLog(ahead.dataDir, ...flags)).entries, entries);
  assert.equal((await commitLog(ahead.dataDir)).changed, false);

  await ahead.start({ flags: ["--force-new-cluster"] });
  assert.equal((await cluster.etcdctl(["get", "last"], { member: ahead })).stdout, `last\n${value}\n`);
  assert.equal((await plan()).code, 5);

  const aboutSettings = async () =>
    (await quorate(["doctor", "--json", "--endpoints", ahead.clientUrl])).json().findings
      .filter(({ check }) => check === "settings").map(({ message }) => message).join();
  const leftInPlace = new RegExp(`^${ahead.name} \\S+ is started with --force-new-cluster`);
  assert.match(await aboutSettings(), leftInPlace);
  await ahead.kill();
  await ahead.start({ env: { ETCD_FORCE_NEW_CLUSTER: "true" } });
  assert.match(await aboutSettings(), leftInPlace);
  await ahead.kill();
  await ahead.start({ flags: ["--force-new-cluster=false"] });
  assert.equal(await aboutSettings(), "");
});

Deno.test("a survivor whose own removal was under way stays a member", async () => {
  await using cluster = await startCluster({ flags: [...UNCHECKED, "--election-timeout=4000"] });
  const seed = await cluster.leader();
  await cluster.etcdctl(["put", "key", "value"], { member: seed });
  const lastIndex = async () => (await readWalPosition(`${seed.dataDir}/member/wal`)).index;
  const before = await lastIndex();
  for (const member of await cluster.followers()) await member.kill();
  gateway(seed.clientUrl, "cluster/member/remove", { ID: BigInt(`0x${seed.id}`).toString() }).catch(() => {});
  await until("the removal in the log", async () => await lastIndex() > before);
  await seed.kill();

  const marked = await quorate(["recover", "commit-log", "--json", "--data-dir", seed.dataDir]);
  assert.equal(marked.json().leftOut, 1);
  assert.match(marked.stderr, /a removal of this member was under way/);
  assert.equal(/must not meet the old members/.test(marked.stderr), marked.json().entries > 0);
  await seed.start({ flags: ["--force-new-cluster"] });
  await cluster.etcdctl(["put", "later", "value"], { member: seed });
  assert.equal((await cluster.etcdctl(["get", "key"], { member: seed })).stdout, "key\nvalue\n");
});

Deno.test("a log that ends before its database, or whose database is damaged, is passed over and not marked", async () => {
  await using cluster = await startCluster({ size: 1 });
  const [member] = cluster.members;
  const log = `${member.dataDir}/member/wal/0000000000000000-0000000000000000.wal`;
  const recover = async (verb) => (await quorate(["recover", verb, "--json", "--data-dir", member.dataDir])).json();
  const earlier = readFileSync(log);
  await cluster.etcdctl(["put", "key", "value"]);
  await member.stop();
  assert.equal((await recover("plan")).folders[0].damaged, false);

  const database = `${member.dataDir}/member/snap/db`;
  Deno.renameSync(database, `${database}.sound`);
  const sound = readFileSync(`${database}.sound`);
  for (const bytes of [0, 100, 9000, parseMeta(sound).usedBytes - 1]) {
    Deno.writeFileSync(database, sound.subarray(0, bytes));
    assert.equal((await recover("plan")).folders[0].damaged, true, `${bytes} bytes`);
    assert.match((await recover("commit-log")).error.message, /^the database in .* is damaged/);
  }
  Deno.removeSync(database);
  assert.equal((await recover("plan")).folders[0].damaged, false, "the log is still whole");
  Deno.writeTextFileSync(`${member.dataDir}/member/snap/0000000000000002-0000000000000003.snap`, "");
  assert.equal((await recover("plan")).folders[0].damaged, true);
  Deno.symlinkSync(database, database);
  assert.match((await recover("commit-log")).error.message, /^cannot read .*snap\/db/);
  Deno.renameSync(`${database}.sound`, database);

  Deno.writeFileSync(log, earlier);
  assert.equal((await recover("plan")).folders[0].damaged, true);
  assert.match((await recover("commit-log")).error.message, /ends at entry \d+, and its database has entry \d+/);
  assert.ok(earlier.equals(readFileSync(log)));
});
