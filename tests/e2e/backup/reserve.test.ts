// @plan etcd=3.7 seconds=57 cores=0.9
// Backups on the disk that etcd itself is on.
import assert from "node:assert/strict";
import { existsSync, readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { base64, fill } from "../../rig/client.ts";
import { startCluster } from "../../rig/cluster.ts";
import { mountDisk } from "../../rig/disk.ts";
import { follow, gateway, journalReaches } from "../../rig/journal.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { mustRun, spawn } from "../../rig/process.ts";
import { quorate, quorateBinary, spawnQuorate } from "../../rig/quorate.ts";
import { plant, snapshot, withRestoreTool } from "../../rig/snapshots.ts";

const MB = 1e6;

namespaceTest("what we write on etcd's disk keeps the reserve, and gives way", async (t) => {
  await using cluster = await startCluster({ size: 1, start: false, noFsync: true });
  await using disk = await mountDisk(cluster.folder.file("disk"), 1000 * MB);
  const [member] = cluster.members;
  member.dataDir = join(disk.path, "data");
  // Its log grows in steps of 64 MB, which would take the room that a step has measured out.
  member.flags.push(`--wal-dir=${cluster.folder.file("wal")}`);
  await cluster.start();
  await fill(cluster, 5 * MB);
  const [location, here] = [join(disk.path, "backups"), [...cluster.quorateFlags, "--node-name", "n1"]];
  const saved = (await snapshot(["save", location, ...here])).json();
  const reserve = () => 2 * statSync(join(member.dataDir, "member/snap/db")).size + 512 * MB;
  const leaveSpare = (bytes) => disk.leaveFree(reserve() + bytes);
  const put = async (value) =>
    Number((await gateway(member.clientUrl, "kv/put", { key: base64("key"), value: base64(value) })).header.revision);

  await t.step("a save, a verification and a drill are refused, and a recovery is not", async () => {
    const zip = (await snapshot(["save", join(disk.path, "zipped"), "--compress", ...here])).json().place;
    await leaveSpare(2 * MB);
    const [before, temp] = [readdirSync(disk.path, { recursive: true }), ["--temp-dir", disk.path]];
    const refused = [
      ["save", location, ...here],
      ["save", "--output", join(disk.path, "one.db"), ...here],
      ["verify", zip, ...temp],
      ["drill", saved.place, "--etcd", cluster.release.etcd, ...temp],
    ];
    for (const args of refused) {
      const { error } = (await snapshot(args, 1, withRestoreTool(cluster))).json();
      assert.deepEqual([error.problem, /must stay free for etcd/.test(error.message)], ["no-room", true], args[0]);
    }
    assert.deepEqual(readdirSync(disk.path, { recursive: true }), before);
    await snapshot(["save", cluster.folder.file("elsewhere"), ...here]);
    const pipe = async () => (await quorate(["snapshot", "save", "--output", "-", ...temp, ...here])).code;
    assert.equal(await pipe(), 0, "one that leaves the disk may use half of the reserve");
    await leaveSpare(-reserve() / 2);
    assert.equal(await pipe(), 1);
    assert.equal((await quorate(["kv", "list", "/fill/", "--count", "--snapshot", zip, ...temp])).code, 0);
    await snapshot(["restore", zip, "--data-dir", join(disk.path, "restored")], 0, withRestoreTool(cluster));
    Deno.removeSync(join(disk.path, "restored"), { recursive: true });
  });

  await t.step("doctor and the metrics tell when etcd is short", async () => {
    const findings = async () =>
      (await quorate(["doctor", "--json", "--skip", "versions", ...cluster.quorateFlags], withRestoreTool(cluster)))
        .json().findings;
    await leaveSpare(-MB);
    assert.deepEqual((await findings()).map(({ check }) => check), ["disk-space"]);
    const { metrics } = (await quorate(["metrics", "--json", ...cluster.quorateFlags])).json();
    assert.deepEqual(metrics.filter(({ labels }) => labels?.folder === member.dataDir), [
      { name: "quorate_disk_free_bytes", labels: { folder: member.dataDir }, value: disk.freeBytes() },
      { name: "quorate_disk_reserve_bytes", labels: { folder: member.dataDir }, value: reserve() },
    ]);
    assert.ok(metrics.some(({ labels }) => labels?.folder === `the log of ${member.dataDir}`));
    await leaveSpare(MB);
    assert.deepEqual(await findings(), []);
  });

  await t.step("the oldest scheduled snapshots give way, if that brings the room back, and nobody else's", async () => {
    await leaveSpare(100 * MB);
    const old = [1, 2, 3].map((day) => plant(saved.place, location, 1_700_000_000 + day * 86_400));
    const others = [
      plant(saved.place, location, 1_600_000_000, { node: "n2" }),
      plant(saved.place, location, 1_600_000_000, { base: "by-hand" }),
    ];
    const left = () => [...old, saved.place, ...others].map((place) => existsSync(place));
    await leaveSpare(-100 * MB);
    const [yearly, keep] = [["--cron", "0 0 29 2 *"], ["--keep", "9"]];
    await using hopeless = spawnQuorate(["snapshot", "save", location, ...here, "--cron", "* * * * * *", ...keep]);
    await hopeless.waitForLog("the snapshot failed");
    await hopeless.stop();
    assert.deepEqual(left(), [true, true, true, true, true, true]);

    await leaveSpare(-1.5 * saved.size);
    await using schedule = spawnQuorate(["snapshot", "save", location, ...here, ...yearly, ...keep]);
    await schedule.waitForLog(/free for etcd[^]*free for etcd/);
    await schedule.stop();
    assert.deepEqual(left(), [false, false, true, true, true, true]);
    assert.ok(disk.freeBytes() >= reserve());
  });

  await t.step("a journal pauses, and goes on in the same chain", async () => {
    await leaveSpare(100 * MB);
    await using follower = follow(cluster, location, ["--flush-every", "100ms"]);
    await follower.waitForLog("journalling");
    await leaveSpare(-MB);
    await put("in the pause");
    await follower.waitForLog(/the journal is paused.*must stay free for etcd/);
    await leaveSpare(100 * MB);
    assert.equal((await journalReaches(location, await put("after it"), follower)).length, 1);
    assert.equal((await quorate(["kv", "history", "key", "--from", location])).stdout.match(/put/g).length, 2);
  });

  /** Leaves a journal whose only snapshot is followed by 10 MB of changes. */
  const startJournal = async (own, ...flags) => {
    await leaveSpare(200 * MB);
    const follower = follow(cluster, own, ["--flush-every", "100ms", ...flags]);
    await follower.waitForLog("journalling");
    for (const _ of [1, 2]) await fill(cluster, 5 * MB);
    const revision = await put("precious");
    await journalReaches(own, revision, follower);
    await gateway(member.clientUrl, "kv/compaction", { revision, physical: true });
    return Object.assign(follower, { revision });
  };
  const assertKept = async (own, { revision }) =>
    assert.equal((await quorate(["kv", "get", "key", "--from", own, "--revision", `${revision}`])).stdout, "precious");

  await t.step("a journal gives way neither to a look at the users nor to another process", async () => {
    const own = join(disk.path, "kept");
    await using follower = await startJournal(own, "--keep", "4");
    await leaveSpare(2 * MB);
    // The writes make the journal flush while the snapshot with the users is on the disk.
    for (let index = 0; index < 20; index++) {
      await gateway(member.clientUrl, "auth/role/add", { name: `newcomer ${index}` });
      await gateway(member.clientUrl, "kv/put", { key: base64("other"), value: base64(`${index}`) });
    }
    assert.doesNotMatch((await follower.stop()).stderr, /lack|deleted|paused/);

    // A save to a pipe that nobody reads keeps its file in transit.
    await leaveSpare(20 * MB);
    await using resumed = follow(cluster, own, ["--flush-every", "100ms", "--keep", "4"]);
    await resumed.waitForLog("journalling");
    const { size } = statSync(join(member.dataDir, "member/snap/db"));
    await leaveSpare(size / 2);
    const save = [quorateBinary(), "snapshot", "save", "--output", "-", "--temp-dir", disk.path, ...here];
    await mustRun("mkfifo", [cluster.folder.file("pipe")]);
    await using stalled = spawn("sh", ["-c", 'exec "$@" 1<> "$0"', cluster.folder.file("pipe"), ...save]);
    await stalled.waitFor("the disk to be short", () => disk.freeBytes() < reserve() - MB);
    await gateway(member.clientUrl, "kv/put", { key: base64("other"), value: base64("last") });
    await resumed.waitForLog("the journal is paused");
    assert.doesNotMatch((await resumed.stop()).stderr, /deleted/);
    await stalled.kill();
    await leaveSpare(-2 * MB);
    await using other = spawnQuorate(["snapshot", "save", own, ...here, "--cron", "* * * * * *", "--keep", "1"]);
    await other.waitForLog(/(the snapshot failed[^]*){3}/);
    await assertKept(own, follower);
  });

  await t.step("a journal that outgrows its room goes on with the newest changes", async () => {
    const own = join(disk.path, "busy");
    await leaveSpare(60 * MB);
    await using follower = follow(cluster, own, ["--flush-every", "100ms", "--keep", "5"]);
    await follower.waitForLog("journalling");
    const stored = () =>
      readdirSync(join(own, "journal")).reduce(
        (sum, name) => sum + (statSync(join(own, "journal", name), { throwIfNoEntry: false })?.size ?? 0),
        0,
      );
    const rounds = [];
    for (let round = 0; round < 30; round++) {
      await fill(cluster, 4 * MB);
      const revision = await put(`round ${round}`);
      await journalReaches(own, revision, follower);
      await gateway(member.clientUrl, "kv/compaction", { revision, physical: true });
      rounds.push(stored());
      await leaveSpare(60 * MB - rounds.at(-1));
    }
    assert.ok(Math.max(...rounds) <= 60 * MB, `${rounds}`);
    assert.equal((await quorate(["kv", "get", "key", "--from", own])).stdout, "round 29");
  });

  await t.step("nothing gives way to a cluster that has been wiped, and verify tells of it", async () => {
    const own = join(disk.path, "wiped");
    await using before = await startJournal(own, "--keep", "4");
    await before.kill();
    await member.wipe();
    Deno.removeSync(cluster.folder.file("wal"), { recursive: true });
    await member.start();
    await leaveSpare(-2 * MB);
    await using follower = follow(cluster, own, ["--keep", "4"]);
    await follower.waitForLog("the journal is paused");
    await assertKept(own, before);
    await leaveSpare(100 * MB);
    await follower.waitForLog("journalling");
    assert.match((await snapshot(["verify", "--from", own], 5)).stderr, /may have been wiped/);
  });
});
