// @plan etcd=3.7,3.4 seconds=10 cores=0.9
import assert from "node:assert/strict";
import { existsSync, readdirSync, statSync } from "node:fs";
import { basename, join } from "node:path";
import { unzipSync, zipSync } from "fflate";
import { fill } from "../../rig/client.ts";
import { startCluster } from "../../rig/cluster.ts";
import { mustRun } from "../../rig/process.ts";
import { quorate } from "../../rig/quorate.ts";
import { fingerprint, flipByte, recordPath, snapshot, withRestoreTool } from "../../rig/snapshots.ts";
import { tempFolder } from "../../rig/temp.ts";

Deno.test("snapshot files, ours and other tools'", async (t) => {
  await using cluster = await startCluster({ size: 1, tls: true, noFsync: true });
  using folder = tempFolder();
  await fill(cluster, 1_500_000, { valueBytes: 1000 });
  const backups = folder.file("new", "backups");
  const save = (...flags: string[]) =>
    snapshot(["save", backups, ...cluster.quorateFlags, "--node-name", "n1", ...flags]);
  const restore = (file: string, dataDir: string, code: number, ...flags: string[]) =>
    snapshot(["restore", file, "--data-dir", dataDir, ...flags], code, withRestoreTool(cluster));
  const status = async (file: string) =>
    JSON.parse(
      (await mustRun(cluster.release.etcdutl ?? cluster.release.etcdctl, ["snapshot", "status", file, "-w=json"]))
        .stdout,
    );

  await t.step("a dry run makes nothing", async () => {
    assert.equal((await save("--dry-run", "--keep", "1")).json().dryRun, true);
    assert.ok(!existsSync(folder.file("new")));
    await snapshot(["save", join(folder.write("a-file", ""), "backups"), ...cluster.quorateFlags, "--dry-run"], 1);
  });

  const saved = (await save()).json();
  const bytes = Deno.readFileSync(saved.place);

  await t.step("a save is private, has k3s's name and a record, and etcd's tool reads it", async () => {
    assert.match(saved.name, /^quorate-n1-\d{10}$/);
    assert.deepEqual(readdirSync(backups).sort(), [`.${saved.name}.json`, saved.name]);
    assert.deepEqual([backups, saved.place, recordPath(saved.place)].map((path) => statSync(path).mode & 0o777), [
      0o700,
      0o600,
      0o600,
    ]);
    assert.equal(saved.revision, (await status(saved.place)).revision);
    assert.equal(saved.sha256, bytes.subarray(-32).toHex());
    assert.deepEqual([saved.clusterId, saved.size, saved.members[0].id], [
      cluster.id,
      bytes.length,
      cluster.members[0].id,
    ]);
  });

  await t.step("--compress makes k3s's zip, which restores", async () => {
    const { place, name, sha256 } = (await save("--compress")).json();
    const entries = unzipSync(Deno.readFileSync(place));
    assert.deepEqual(Object.keys(entries), [basename(name, ".zip")]);
    assert.equal(Object.values(entries)[0].subarray(-32).toHex(), sha256);
    assert.equal((await snapshot(["verify", "--latest", backups, "--max-age", "1h"])).json().place, place);
    await restore(place, folder.file("from-zip"), 0);
    assert.deepEqual(readdirSync(folder.file("from-zip")), ["member"]);
  });

  await t.step("etcdctl's file, plain or zipped, needs no record", async () => {
    const file = folder.file("etcdctl.db");
    await cluster.etcdctl(["snapshot", "save", file]);
    assert.equal((await snapshot(["verify", file])).json().revision, (await status(file)).revision);
    const zip = folder.write(
      "on-demand-n1-1700000000.zip",
      zipSync({ "on-demand-n1-1700000000": Deno.readFileSync(file) }),
    );
    const result = await restore(zip, folder.file("from-k3s"), 0, "--cluster-id", "abc");
    assert.match(result.stderr, /no record to check --cluster-id/);
    const restored = result.json();
    assert.equal(restored.initialCluster, `m1=${cluster.members[0].peerUrl}`);
    assert.equal((await snapshot(["verify", zip, "--max-age", "24h"], 1)).json().error.problem, "too-old");
    const early = folder.write("on-demand-n1-9000000000", bytes);
    Deno.utimeSync(early, 9e9, 9e9);
    assert.equal((await snapshot(["verify", early, "--max-age", "24h"], 1)).json().error.problem, "future");
  });

  await t.step("damage is named, and is never restored", async () => {
    const before = fingerprint(backups);
    const flipped = folder.write("flipped", bytes);
    flipByte(flipped, bytes.length >> 1);
    const cases = [[flipped, "checksum"], [folder.write("cut", bytes.subarray(0, 32768 * 9)), "cut"]];
    for (const [file, problem] of cases) {
      assert.equal((await snapshot(["verify", file], 2)).json().error.problem, problem);
      await restore(file, folder.file("never"), 2, "--skip-hash-check");
      assert.ok(!existsSync(folder.file("never")));
    }
    await snapshot(["verify", folder.file("missing")], 6);
    assert.deepEqual(fingerprint(backups), before);
  });

  await t.step("a restore never overwrites, and a repeat changes nothing", async () => {
    const live = cluster.members[0].dataDir;
    assert.match((await restore(saved.place, live, 5)).stderr, /never overwrites/);
    const dataDir = folder.file("data");
    const members = ["--name", "a", "--initial-cluster", "a=http://127.0.0.1:1,b$(id)=http://127.0.0.1:2"];
    const foreseen = (await restore(saved.place, dataDir, 0, "--dry-run", "--preset", "none", ...members)).json();
    assert.ok(foreseen.dryRun && !existsSync(dataDir));
    assert.match(foreseen.otherNodes[0].command, / --name 'b\$\(id\)' .* --preset none$/);
    assert.match(foreseen.steps[0].what, /^On 'b\$\(id\)':/);
    await restore(saved.place, join(saved.place, "data"), 1, "--dry-run");
    Deno.mkdirSync(join(dataDir, "lost+found"), { recursive: true });
    const owner = Deno.uid() === 0 ? 1234 : Deno.uid()!;
    const first = (await restore(saved.place, dataDir, 0, "--owner", `${owner}:${Deno.gid()}`)).json();
    assert.deepEqual([statSync(join(dataDir, "member/snap/db")).uid, statSync(dataDir).mode & 0o777], [owner, 0o700]);
    const again = (await restore(saved.place, dataDir, 0)).json();
    assert.deepEqual([first.changed, again.changed, again.clusterId], [true, false, first.clusterId]);
    await restore(saved.place, dataDir, 5, "--initial-cluster-token", "another");
  });

  await t.step("with no tool, it says what to install", async () => {
    const args = ["snapshot", "restore", saved.place, "--data-dir", folder.file("never")];
    const result = await quorate(args, { env: { PATH: folder.file("nothing") } });
    assert.equal(result.code, 1);
    assert.match(result.stderr, /install etcdutl/);
  });

  await t.step("under k3s no steps are printed for a damaged file", async () => {
    await snapshot(["restore", folder.file("flipped"), "--preset", "k3s", "--preset-dir", folder.file("k3s")], 2);
  });

  await t.step("a copy of member/snap/db is named for what it is", async () => {
    await cluster.members[0].stop();
    const copy = folder.write("db", Deno.readFileSync(join(cluster.members[0].dataDir, "member/snap/db")));
    assert.match((await snapshot(["verify", copy], 2)).stderr, /copy of member\/snap\/db/);
    await restore(copy, folder.file("from-db"), 2);
    await restore(copy, folder.file("from-db"), 0, "--skip-hash-check");
    assert.equal((await snapshot(["list", backups])).json().snapshots.length, 2);
  });
});
