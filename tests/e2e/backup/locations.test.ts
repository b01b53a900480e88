// @plan etcd=3.7 seconds=22 cores=0.4
// Locations that hold more than our snapshots, or that go away.
import assert from "node:assert/strict";
import { existsSync, readdirSync, rmSync } from "node:fs";
import { basename } from "node:path";
import { startCluster } from "../../rig/cluster.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { mustRun, spawn } from "../../rig/process.ts";
import { quorateBinary } from "../../rig/quorate.ts";
import { plant, recordPath, snapshot } from "../../rig/snapshots.ts";
import { tempFolder } from "../../rig/temp.ts";

const LONG_AGO = 1_700_000_000;

namespaceTest("a location's other content, and its loss", async (t) => {
  await using cluster = await startCluster({ size: 1, noFsync: true });
  using root = tempFolder();
  const here = [...cluster.quorateFlags, "--node-name", "n1"];
  const run = (verb, folder, ...flags) => snapshot([verb, root.file(folder), ...here, ...flags]);
  const { place: model } = (await run("save", "model")).json();

  await t.step("each bad entry is named and passed over", async () => {
    const old = (age, changes) => plant(model, root.file("mixed"), LONG_AGO - age, changes);
    const large = Array.from({ length: 8 }, (_, age) => old(age, { note: "x".repeat(250_000) }));
    const deep = old(10, { note: JSON.parse("[".repeat(40) + "]".repeat(40)) });
    const loop = root.file(`mixed/quorate-n1-${LONG_AGO - 11}`);
    Deno.symlinkSync(loop, loop);
    const loopedRecord = old(12);
    rmSync(recordPath(loopedRecord));
    Deno.symlinkSync(recordPath(loopedRecord), recordPath(loopedRecord));
    await mustRun("mkfifo", [root.file("mixed/pipe.db")]);
    assert.deepEqual((await run("reconcile", "mixed")).json().added.sort(), large.toSorted());
    const { snapshots } = (await snapshot(["list", root.file("mixed")])).json();
    const bad = snapshots.filter(({ problem }) => problem).map(({ place }) => place);
    assert.deepEqual(bad.sort(), [deep, loop, loopedRecord].sort());
    assert.equal((await run("save", "mixed", "--keep", "1")).json().pruned.length, large.length);
  });

  await t.step("a folder that is over the limit can be pruned", async () => {
    const [oldest] = [2, 1].map((age) => plant(model, root.file("crowded"), LONG_AGO - age));
    await mustRun("sh", ["-c", "seq 100000 | xargs touch"], { cwd: root.file("crowded") });
    assert.match(
      (await snapshot(["list", root.file("crowded")], 1)).stderr,
      /over 100000 files; run "quorate snapshot prune"/,
    );
    assert.deepEqual((await run("prune", "crowded", "--keep", "1")).json().pruned, [oldest]);
  });

  await t.step("a snapshot from the future is blamed, and pruned in its turn", async () => {
    const future = plant(model, root.file("future"), Math.floor(Date.now() / 1000) + 365 * 86_400);
    plant(model, root.file("future"), LONG_AGO);
    await snapshot(["restore", "--latest", root.file("future"), "--data-dir", root.file("data")], 5);
    const saved = await run("save", "future", "--keep", "1");
    assert.match(saved.stderr, new RegExp(`${basename(future)} is dated in the future`));
    assert.ok(saved.json().pruned.includes(future));
  });

  await t.step("root saves into another user's folder", async () => {
    Deno.mkdirSync(root.file("theirs"), { mode: 0o700 });
    Deno.chownSync(root.file("theirs"), 1234, 1234);
    assert.ok(existsSync((await run("save", "theirs")).json().place));
  });

  await t.step("one save says that its folder had gone", async () => {
    assert.doesNotMatch((await run("save", "gone")).stderr, /had gone/);
    rmSync(root.file("gone"), { recursive: true });
    assert.match((await run("save", "gone")).stderr, /held 1 snapshot, but had gone/);
  });

  for (const [inner, complaint] of [["etcd", "does not exist"], [".", "is no longer mounted"]]) {
    await t.step(`a schedule saves nothing under a mount that has gone: the folder ${complaint}`, async () => {
      const disk = root.file(`disk${inner.length}`);
      Deno.mkdirSync(disk);
      const mount = ["--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', disk];
      const save = ["snapshot", "save", `${disk}/${inner}`, "--cron", "*/2 * * * * *", "--preset", "none", ...here];
      await using cron = spawn("unshare", [...mount, quorateBinary(), ...save]);
      await cron.waitForLog(/saved revision.*the next snapshot/s);
      await mustRun("nsenter", [`--mount=/proc/${cron.pid}/ns/mnt`, "umount", "-l", disk]);
      await cron.waitForLog(new RegExp(`the snapshot failed.*${complaint}`));
      const strays = readdirSync(disk).length;
      await cron.waitForLog(new RegExp(`(the snapshot failed.*${complaint}[^]*){2}`));
      // A save that was under way may have come through.
      assert.ok(strays <= 2 && readdirSync(disk).length === strays && !existsSync(`${disk}/etcd`));
    });
  }
});
