// @plan etcd=3.7,3.4 seconds=12 cores=0.45
// Snapshots as people who come from etcdctl and cron make, name and restore them.
import assert from "node:assert/strict";
import { existsSync, readdirSync, readFileSync, renameSync, rmSync } from "node:fs";
import { gzipSync } from "node:zlib";
import { EtcdClient } from "../../rig/client.ts";
import { startCluster } from "../../rig/cluster.ts";
import { mustRun, run } from "../../rig/process.ts";
import { quorate, quorateBinary } from "../../rig/quorate.ts";
import { snapshot, withRestoreTool } from "../../rig/snapshots.ts";
import { tempFolder } from "../../rig/temp.ts";

Deno.test("etcdctl's habits", async (t) => {
  using folder = tempFolder();
  const wal = folder.file("wal");
  await using cluster = await startCluster({ size: 1, noFsync: true, flags: [`--wal-dir=${wal}`] });
  const [member] = cluster.members;
  const save = (code, ...args) => snapshot(["save", ...args, ...cluster.quorateFlags], code);
  const restore = (code, ...args) => snapshot(["restore", ...args], code, withRestoreTool(cluster));
  const file = folder.file("etcd.db");
  await cluster.etcdctl(["put", "note", "good"]);

  await t.step("--output makes one file, which etcd's own tool reads, and replaces only a snapshot", async () => {
    assert.equal((await save(0, "--output", file)).json().place, file);
    await save(0, "--output", file);
    assert.deepEqual([readdirSync(folder.path).sort(), Deno.statSync(file).mode & 0o777], [["etcd.db", "wal"], 0o600]);
    await mustRun(cluster.release.etcdutl ?? cluster.release.etcdctl, ["snapshot", "status", file]);
    for (const precious of [`${member.dataDir}/member/snap/db`, "/dev/null", wal]) await save(5, "--output", precious);
    await save(2, "--output", file, "--keep", "1");
  });

  await t.step("--output - gives the bytes, and fails if they are not all taken", async () => {
    const args = ["snapshot", "save", "--output", "-", "--temp-dir", folder.path, ...cluster.quorateFlags];
    await snapshot(["verify", folder.write("piped", (await quorate(args)).stdoutBytes)]);
    const script = 'mkfifo pipe; exec 3<>pipe 4>pipe 3<&-; "$0" "$@" --preset none >&4';
    assert.equal((await run("sh", ["-c", script, quorateBinary(), ...args], { cwd: folder.path })).code, 1);
  });

  await t.step("a location that looks like a file stays a folder, with a warning", async () => {
    assert.match((await save(0, folder.file("today.db"))).stderr, /taken as a folder.*--output/);
    assert.ok(Deno.statSync(folder.file("today.db")).isDirectory);
  });

  await t.step("--latest reads gzip, and passes over no newer file in silence", async () => {
    const write = (name, bytes, seconds) => Deno.utimeSync(folder.write(`cron/${name}`, bytes), seconds, seconds);
    const bytes = readFileSync(file);
    write("etcd-cp1-2026010103.db", bytes, 1.70e9);
    write("etcd-cp1-2026010103", bytes, 1.71e9);
    write("nightly.db.gz", gzipSync(bytes), 1.72e9);
    write("cron.log.gz", gzipSync("done"), 1.73e9);
    const args = ["--latest", folder.file("cron"), "--data-dir", folder.file("copy")];
    const restored = await restore(0, ...args);
    assert.equal(restored.json().snapshot.name, "nightly.db.gz");
    assert.match(restored.stderr, /passes over 1 file .*: cron.log/);
    write("nightly.bak", bytes, 1.74e9);
    assert.match((await restore(5, ...args)).stderr, /nightly.bak is newer .* may be a snapshot/);
  });

  await t.step("a restore beside a running member does not say to adopt", async () => {
    const { steps, runningAt } = (await restore(0, file, "--data-dir", folder.file("rehearsal"))).json();
    assert.deepEqual([runningAt, /adopt/.test(JSON.stringify(steps))], [member.peerUrl, false]);
  });

  await t.step("a member with a --wal-dir gets the snapshot's data, and not its old log's", async () => {
    await cluster.etcdctl(["put", "note", "the mistake"]);
    await member.wipe();
    const args = [file, "--data-dir", member.dataDir];
    assert.match((await restore(5, ...args, "--wal-dir", wal)).stderr, /would replay the log/);
    assert.ok(!existsSync(member.dataDir));
    renameSync(wal, `${wal}.old`);
    const volume = (name, path) => ({ name, hostPath: { path } });
    const container = {
      command: ["etcd", "--data-dir=/data", "--wal-dir=/fast/wal"],
      volumeMounts: [{ name: "data", mountPath: "/data" }, { name: "fast", mountPath: "/fast" }],
    };
    const spec = { containers: [container], volumes: [volume("data", member.dataDir), volume("fast", folder.path)] };
    folder.write("kubernetes/stopped/etcd.yaml", JSON.stringify({ spec }));
    const preset = ["--preset", "kubeadm", "--preset-dir", folder.file("kubernetes")];
    const { clusterId, walDir, steps } = (await restore(0, ...args, ...preset)).json();
    assert.equal(walDir, wal);
    assert.match(JSON.stringify(steps), /must run with --wal-dir.*quorate adopt/);
    assert.equal((await restore(0, ...args, "--wal-dir", wal)).json().changed, false);
    Deno.utimeSync(`${wal}/${readdirSync(wal)[0]}`, 1e9, 1e9);
    await restore(5, ...args, "--wal-dir", wal);
    await cluster.start();
    using etcd = new EtcdClient(member.clientUrl);
    assert.deepEqual([await etcd.get("note"), cluster.id], ["good", clusterId]);
    rmSync(`${wal}.old`, { recursive: true });
  });
});

Deno.test("a save warns of v2 keys, where etcd can have any", async () => {
  await using cluster = await startCluster({ size: 1, start: false });
  using folder = tempFolder();
  const [member] = cluster.members;
  const hasV2 = /^3\.[45]\./.test(cluster.release.version);
  await member.start({ flags: hasV2 ? ["--enable-v2"] : [] });
  const warns = async () => /v2 API/.test((await snapshot(["save", folder.path, ...cluster.quorateFlags])).stderr);
  assert.equal(await warns(), false);
  await (await fetch(`${member.clientUrl}/v2/keys/coreos.com/network?value=1`, { method: "PUT" })).text();
  assert.equal(await warns(), hasV2);
});
