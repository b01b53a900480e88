// @plan etcd=3.7 seconds=13 cores=0.85
import assert from "node:assert/strict";
import { existsSync, renameSync, rmSync } from "node:fs";
import { basename } from "node:path";
import { startCluster } from "../../rig/cluster.ts";
import { spawnQuorate } from "../../rig/quorate.ts";
import { fingerprint, flipByte, plant, recordPath, snapshot } from "../../rig/snapshots.ts";
import { tempFolder } from "../../rig/temp.ts";

const LONG_AGO = 1_700_000_000;

Deno.test("retention, the catalog and the schedule", async (t) => {
  await using cluster = await startCluster({ size: 1, noFsync: true });
  using root = tempFolder();
  const here = [...cluster.quorateFlags, "--node-name", "n1"];
  const run = async (verb: string, folder: string, ...flags: string[]) =>
    (await snapshot([verb, root.file(folder), ...here, ...flags])).json();
  const catalog = async (folder: string): Promise<string[]> =>
    (await snapshot(["list", ...cluster.quorateFlags])).json().snapshots.map(({ place }: { place: string }) => place)
      .filter((place: string) => place.startsWith(root.file(folder, "/")));
  const { place: model } = await run("save", "model");
  const old = (folder: string, age: number, changes?: object) =>
    plant(model, root.file(folder), LONG_AGO - age, changes);

  await t.step("--keep deletes only this node's, cluster's and base name's", async () => {
    const [oldest, older, kept] = [old("keep", 3), old("keep", 2), old("keep", 1)];
    old("keep", 4, { node: "n1-b" });
    old("keep", 5, { clusterId: "abc" });
    old("keep", 6, { base: "weekly" });
    old("keep", 7, { version: 2 });
    rmSync(recordPath(old("keep", 8)));
    root.write("keep/notes.txt", "mine");
    const expected = fingerprint(root.file("keep"));
    assert.deepEqual((await run("save", "keep", "--keep", "2", "--dry-run")).pruned, [oldest, older]);
    assert.deepEqual(fingerprint(root.file("keep")), expected);

    const { pruned, name } = await run("save", "keep", "--keep", "2");
    assert.deepEqual(pruned, [oldest, older]);
    const left = fingerprint(root.file("keep"));
    for (const gone of [oldest, older].flatMap((place) => [place, recordPath(place)])) delete expected[basename(gone)];
    assert.deepEqual(left, { ...expected, [name]: left[name], [`.${name}.json`]: left[`.${name}.json`] });
    assert.deepEqual((await run("prune", "keep", "--keep", "1")).pruned, [kept]);
    assert.ok(!(await catalog("keep")).includes(kept));
    await snapshot(["prune", root.file("keep"), "--keep", "0", ...here], 2);
  });

  await t.step("the last good one outlives newer, damaged ones", async () => {
    const [oldest, good, bad] = [old("rot", 3), old("rot", 2), old("rot", 1)];
    flipByte(bad, -100);
    assert.deepEqual((await run("prune", "rot", "--keep", "1")).pruned, [oldest]);
    flipByte(good, -100);
    assert.match((await run("prune", "rot", "--keep", "1")).heldBack, /none of these snapshots is good/);
    assert.ok(existsSync(good));
  });

  await t.step("after what looks like a wipe nothing is pruned, and --latest does not guess", async () => {
    const precious = old("wiped", 1, { revision: 5_000_000 });
    const result = await snapshot(["save", root.file("wiped"), ...here, "--keep", "1"]);
    assert.match(result.stderr, /warning: nothing is pruned.*may have been wiped/);
    assert.ok(existsSync(precious));
    await snapshot(["restore", "--latest", root.file("wiped"), "--data-dir", root.file("data")], 5);
  });

  await t.step("saves at the same moment get names of their own", async () => {
    const saves = await Promise.all([1, 2, 3].map(() => run("save", "race")));
    assert.equal(new Set(saves.map(({ place }) => place)).size, 3);
    for (const { place, sha256 } of saves) assert.equal((await snapshot(["verify", place])).json().sha256, sha256);
  });

  await t.step("the catalog follows the files, and an unreadable folder is not an empty one", async () => {
    const places = Array.from({ length: 520 }, (_, age) => old("many", age));
    old("many", 1000, { clusterId: "abc", members: [] });
    assert.equal((await run("reconcile", "many", "--dry-run")).added.length, 520);
    assert.deepEqual(await catalog("many"), []);
    await run("reconcile", "many");
    assert.deepEqual(await catalog("many"), places);

    renameSync(root.file("many"), root.file("unmounted"));
    await snapshot(["reconcile", root.file("many"), ...here], 6);
    renameSync(root.file("unmounted"), root.file("many"));
    rmSync(places[0]);
    Deno.truncateSync(places[1], 100);
    const files = fingerprint(root.file("many"));
    assert.deepEqual((await run("reconcile", "many", "--node-name", "n2")).removed, []);
    assert.deepEqual((await run("reconcile", "many")).removed.sort(), places.slice(0, 2).sort());
    assert.deepEqual(await catalog("many"), places.slice(2));
    assert.equal((await run("reconcile", "many")).changed, false);
    assert.deepEqual(fingerprint(root.file("many")), files);
  });

  await t.step("--cron outlives failed saves, and reconciles once it can", async () => {
    const unlisted = old("cron", 1);
    await cluster.members[0].stop();
    await using yearly = spawnQuorate(["snapshot", "save", root.file("cron"), ...here, "--cron", "0 0 29 2 *"]);
    await using often = spawnQuorate([
      "snapshot",
      "save",
      root.file("often"),
      ...here,
      "--cron",
      "* * * * * *",
      "--keep",
      "1",
    ]);
    await yearly.waitForLog("cannot reconcile");
    renameSync(root.file("cron"), root.file("cron-unmounted"));
    await often.waitForLog(/the snapshot failed.*the snapshot failed/s);
    assert.ok(!existsSync(root.file("cron")), "reconciling makes no folder");
    renameSync(root.file("cron-unmounted"), root.file("cron"));
    await cluster.start();
    await yearly.waitForLog("up to date again");
    const madeUp = await yearly.waitFor("the save that it had missed", () => yearly.stdout().trim());
    await yearly.waitFor("both in the catalog", async () => `${await catalog("cron")}` === `${[madeUp, unlisted]}`);
    await often.waitFor("two saves", () => often.stdout().split("\n").length > 2);
    assert.equal((await often.stop()).code, 143);
    assert.ok(!existsSync(often.stdout().split("\n")[0]));
    await snapshot(["save", root.file("cron"), ...here, "--cron", "every day"], 2);
  });
});
