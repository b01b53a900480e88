// @plan etcd=3.7,3.4 seconds=15 cores=0.5
import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { join } from "node:path";
import { startCluster } from "../../rig/cluster.ts";
import { changeDigit, DAMAGE_TARGET } from "../../rig/damage.ts";
import { quorate } from "../../rig/quorate.ts";
import { tempFolder } from "../../rig/temp.ts";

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

  await t.step("when no two agree, nothing is saved", async () => {
    await damage(followers[1], "8");
    const { code, stderr } = await save(folder.file("none"));
    assert.equal(code, 1, stderr);
    assert.match(stderr, new RegExp(`snapshot from ${leader.name} \\S+ failed: at revision \\d+ its keys differ`));
    assert.deepEqual(readdirSync(folder.file("none")), []);
  });
});
