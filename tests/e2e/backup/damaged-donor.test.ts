// @plan etcd=3.7,3.4 seconds=15 cores=0.5
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { EtcdClient, fill } from "../../rig/client.ts";
import { startCluster } from "../../rig/cluster.ts";
import { changeDigit, DAMAGE_TARGET } from "../../rig/damage.ts";
import { quorate, spawnQuorate } from "../../rig/quorate.ts";
import { Gates } from "../../rig/snapshots.ts";
import { tempFolder } from "../../rig/temp.ts";
import { until } from "../../rig/wait.ts";

Deno.test("a member whose data differs from the others' is in no backup", async (t) => {
  await using cluster = await startCluster({ size: 3 });
  using folder = tempFolder();
  await cluster.etcdctl(["put", "balance", DAMAGE_TARGET]);
  const lease = /lease (\w+)/.exec((await cluster.etcdctl(["lease", "grant", "600"])).stdout)![1];
  await cluster.etcdctl(["put", "leased", "", `--lease=${lease}`]);
  const leader = await cluster.leader();
  const followers = await cluster.followers();
  const damage = async (member, digit) => {
    await member.stop();
    changeDigit(join(member.dataDir, "member/snap/db"), digit);
    await member.start();
  };
  const save = (...args) => quorate(["snapshot", "save", ...args, ...cluster.quorateFlags, "--json"]);

  await t.step("sound members agree", async () => {
    const { code, stderr } = await save(folder.file("sound"));
    assert.equal(code, 0, stderr);
    assert.doesNotMatch(stderr, /differ|compared/);
  });

  await t.step("one that is damaged is named, as a donor or as a witness", async () => {
    await damage(followers[0], "9");
    for (const where of [[folder.file("one")], ["--output", folder.file("one.db")]]) {
      const saved = await save(...where);
      assert.equal(saved.code, 0, saved.stderr);
      assert.match(saved.stderr, new RegExp(`the data of ${followers[0].name} \\S+ differs`));
      assert.equal((await quorate(["kv", "get", "balance", "--snapshot", saved.json().place])).stdout, DAMAGE_TARGET);
    }
  });

  await t.step("a deletion that is damaged in one member brings no key back", async () => {
    await cluster.etcdctl(["put", "revoked-key", "secret"]);
    await cluster.etcdctl(["del", "revoked-key"]);
    // A running member answers from its index, which has the deletion.
    const path = join(followers[1].dataDir, "member/snap/db");
    const rename = (from, to) => {
      const bytes = readFileSync(path);
      using file = Deno.openSync(path, { write: true });
      const record = `t\n\v${from}`;
      assert.ok(bytes.includes(record));
      for (let at = -1; (at = bytes.indexOf(record, at + 1)) >= 0;) {
        file.seekSync(at + 3, Deno.SeekMode.Start);
        file.writeSync(Buffer.from(to));
      }
    };
    await until("the deletion to reach the file", () => readFileSync(path).includes("t\n\vrevoked-key"));
    rename("revoked-key", "revoked-kez");
    const { code, stderr } = await save(folder.file("deleted"));
    rename("revoked-kez", "revoked-key");
    assert.equal(code, 0, stderr);
    assert.match(
      stderr,
      new RegExp(`snapshot from ${followers[1].name} \\S+ failed: at revision \\d+ its keys differ`),
    );
  });

  await t.step("when no two agree, nothing is saved", async () => {
    await damage(followers[1], "8");
    const { code, stderr } = await save(folder.file("none"));
    assert.equal(code, 1, stderr);
    assert.match(stderr, new RegExp(`snapshot from ${leader.name} \\S+ failed: at revision \\d+ its keys differ`));
    assert.deepEqual(readdirSync(folder.file("none")), []);
  });
});

Deno.test("a save that a compaction overtakes starts again", async () => {
  await using cluster = await startCluster({ start: false, noFsync: true });
  using gates = new Gates(cluster.members);
  using folder = tempFolder();
  await cluster.start();
  await fill(cluster, 8_000_000);
  gates.next = "hold";
  await using child = spawnQuorate([
    "snapshot",
    "save",
    folder.path,
    "--endpoints",
    cluster.members.map(Gates.urlOf).join(),
  ]);
  await child.waitFor("a held stream", () => gates.held);
  using client = new EtcdClient(cluster.endpoints);
  await client.put("key", "one");
  const revision = await client.put("key", "two");
  await cluster.etcdctl(["compact", "--physical", `${revision}`]);
  gates.release();
  const { code, stderr } = await child.exit;
  assert.equal(code, 0, stderr);
  assert.match(stderr, new RegExp(`could not be compared.*starting again[^]*saved revision ${revision} `));
});
