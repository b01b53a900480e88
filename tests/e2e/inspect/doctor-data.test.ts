// @plan etcd=3.7,3.4 seconds=12 cores=0.5
import assert from "node:assert/strict";
import { join } from "node:path";
import { CHECKS } from "../../../lib/inspect/finding.ts";
import { EtcdClient, fill } from "../../rig/client.ts";
import { startCluster } from "../../rig/cluster.ts";
import { changeDigit, DAMAGE_TARGET } from "../../rig/damage.ts";
import { quorate } from "../../rig/quorate.ts";
import { until } from "../../rig/wait.ts";

const LARGE_BYTES = 32_000_000;

Deno.test("doctor stalls no member of a large database unasked", async (t) => {
  await using cluster = await startCluster({ size: 3, noFsync: true });
  using client = new EtcdClient(cluster.endpoints);
  const [odd] = await cluster.followers();
  const others = CHECKS.filter((check) => check !== "data").join();
  const doctor = async (code: number, ...args) => {
    const result = await quorate(["doctor", "--json", "--skip", others, ...cluster.quorateFlags, ...args]);
    assert.equal(result.code, code, result.stdout + result.stderr);
    return result.json();
  };
  const blamed = async (...args) => (await doctor(3, ...args)).findings.map((f) => [f.memberId, f.unchecked]);
  const metrics = (name: string) => Promise.all(cluster.members.map((member) => member.metric(name)));
  // A member applies no write while it hashes, and etcd counts each time that it does.
  const hashCounts = () => metrics("etcd_mvcc_hash_rev_duration_seconds_count");
  const inUse = () => metrics("etcd_mvcc_db_total_size_in_use_in_bytes");
  const grow = async () => {
    await fill(cluster, LARGE_BYTES);
    await until("a large database", async () => (await inUse()).every((bytes) => bytes > LARGE_BYTES));
  };

  await t.step("the check is skipped, and says how to make it", async () => {
    await grow();
    const { passed, skipped, warnings } = await doctor(0);
    assert.deepEqual([passed, skipped.includes("data")], [[], true]);
    assert.match(warnings.join(), /data was not compared.*"quorate doctor --hash"/);
    assert.deepEqual(await hashCounts(), [0, 0, 0]);
  });

  await t.step("--hash makes it", async () => {
    const { passed, warnings } = await doctor(0, "--hash");
    assert.deepEqual([passed, warnings, await hashCounts()], [["data"], [], [1, 1, 1]]);
    assert.match((await doctor(2, "--hash", "--skip", "data")).error.message, /--hash is for the data check/);
  });

  await t.step("a large file with little in use needs no flag", async () => {
    await cluster.etcdctl(["del", "--prefix", "/fill/"]);
    await cluster.etcdctl(["compact", "--physical", `${await client.put("key", "")}`]);
    // etcd frees pages at its next commits.
    await until("the pages to be free", async () => {
      await client.put("key", "");
      return (await inUse()).every((bytes) => bytes < 1e6);
    });
    assert.deepEqual((await doctor(0)).passed, ["data"]);
  });

  await t.step("a member that is down is still a finding", async () => {
    await client.put("balance", DAMAGE_TARGET);
    await grow();
    await odd.stop();
    assert.deepEqual(await blamed(), [[odd.id, true]]);
  });

  await t.step("--hash finds a changed byte, and so does a plain run under a CORRUPT alarm", async () => {
    changeDigit(join(odd.dataDir, "member/snap/db"), "9");
    await odd.start();
    assert.deepEqual(await blamed("--hash"), [[odd.id, false]]);
    const alarm = { action: "ACTIVATE", alarm: "CORRUPT", memberID: `${BigInt(`0x${odd.id}`)}` };
    const reply = await fetch(`${odd.clientUrl}/v3/maintenance/alarm`, { method: "POST", body: JSON.stringify(alarm) });
    assert.match(await reply.text(), /CORRUPT/);
    assert.deepEqual(await blamed(), [[odd.id, false]]);
  });
});
