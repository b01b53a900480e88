// @plan etcd=3.7 seconds=6 cores=0.55
import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { dirname } from "node:path";
import { etcdRelease } from "../../../scripts/tools/etcd.ts";
import { startCluster } from "../../rig/cluster.ts";
import { quorate } from "../../rig/quorate.ts";
import { recordPath, snapshot } from "../../rig/snapshots.ts";

Deno.test("etcdctl 3.4, which would make a broken cluster of a newer snapshot, is not used for one", async () => {
  const [tooOld, older] = [await etcdRelease("3.4"), await etcdRelease("3.5")];
  await using cluster = await startCluster({ size: 1, release: await etcdRelease("3.6") });
  const [member] = cluster.members;
  const onPath = (...releases) => ({ env: { PATH: releases.map(({ etcdctl }) => dirname(etcdctl)).join(":") } });
  await cluster.etcdctl(["put", "key", "value"]);
  const { place } = (await snapshot(["save", cluster.folder.file("backups"), ...cluster.quorateFlags])).json();

  const doctor = async (...releases) =>
    (await quorate(["doctor", "--json", ...cluster.quorateFlags], onPath(...releases))).json();
  assert.match((await doctor(tooOld)).findings[0].message, /etcdctl \(3\.4\.\d+\) would make a broken cluster/);
  assert.deepEqual((await doctor(tooOld, older)).findings, []);

  await member.wipe();
  const restore = ["restore", place, "--data-dir", member.dataDir];
  assert.match((await snapshot(restore, 5, onPath(tooOld))).stderr, /snapshot from etcd 3\.6; install etcdutl/);
  // Without a record, the database itself says which etcd wrote it.
  Deno.removeSync(recordPath(place));
  await snapshot([...restore, "--etcdutl", tooOld.etcdctl], 5, onPath(older));
  assert.ok(!existsSync(`${member.dataDir}/member`));
  assert.equal((await snapshot(restore, 0, onPath(tooOld, older))).json().tool, older.etcdutl);
  await member.start();
  assert.equal((await cluster.etcdctl(["get", "key"])).stdout, "key\nvalue\n");
});
