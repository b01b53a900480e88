// @plan etcd=3.7,3.4 seconds=42 cores=0.4
import assert from "node:assert/strict";
import { join } from "node:path";
import { CHECKS } from "../../../lib/inspect/finding.ts";
import { EtcdClient, fill } from "../../rig/client.ts";
import { startCluster } from "../../rig/cluster.ts";
import { changeDigit, DAMAGE_TARGET } from "../../rig/damage.ts";
import { spawnQuorate } from "../../rig/quorate.ts";
import { Gates } from "../../rig/snapshots.ts";

const DATA_BYTES = 32_000_000;
const DEFAULT_TIMEOUT_MS = 15_000;

Deno.test("doctor compares a large database without stalling a member", async (t) => {
  await using cluster = await startCluster({ size: 3, start: false, noFsync: true });
  using gates = new Gates(cluster.members);
  await cluster.start();
  await fill(cluster, DATA_BYTES);
  using client = new EtcdClient(cluster.endpoints);
  const [odd] = await cluster.followers();

  const others = CHECKS.filter((check) => check !== "data").join();
  const start = (...args) =>
    spawnQuorate([
      "doctor",
      "--json",
      "--skip",
      others,
      "--endpoints",
      cluster.members.map(Gates.urlOf).join(),
      ...args,
    ]);
  const findingsOf = async (child, code: number) => {
    const result = await child.exit;
    assert.equal(result.code, code, result.stdout + result.stderr);
    const { findings, passed } = JSON.parse(result.stdout);
    assert.deepEqual(passed, code === 0 ? ["data"] : []);
    return findings.map(({ memberId, unchecked, message }) => unchecked ? message : memberId);
  };
  const doctor = async (code: number, ...args) => {
    await using child = start(...args);
    return await findingsOf(child, code);
  };
  // A member applies no write while it hashes, and etcd counts each time that it does.
  const hashCounts = () =>
    Promise.all(cluster.members.map((m) => m.metric("etcd_mvcc_hash_rev_duration_seconds_count")));
  const holdRead = (child) => {
    gates.held = undefined;
    gates.next = "hold";
    return child.waitFor("a held read", () => gates.held);
  };

  await t.step("no member hashes, unless that is asked for", async () => {
    await doctor(0);
    assert.deepEqual(await hashCounts(), [0, 0, 0]);
    await doctor(0, "--hash");
    assert.deepEqual(await hashCounts(), [1, 1, 1]);
  });

  await t.step("a read that a compaction overtakes starts again", async () => {
    await using child = start();
    await holdRead(child);
    await client.put("key", "one");
    await cluster.etcdctl(["compact", "--physical", `${await client.put("key", "two")}`]);
    gates.release();
    await findingsOf(child, 0);
  });

  await t.step("a chosen --timeout ends the reading, which is no pass", async () => {
    await using child = start("--timeout", "6s");
    await holdRead(child);
    assert.deepEqual(await findingsOf(child, 3), ["could not check data: it was not done within --timeout"]);
  });

  await t.step("the default one does not", async () => {
    gates.bytesPerMs = DATA_BYTES / (1.1 * DEFAULT_TIMEOUT_MS);
    const startedAt = performance.now();
    await doctor(0).finally(() => gates.bytesPerMs = undefined);
    assert.ok(performance.now() - startedAt > DEFAULT_TIMEOUT_MS, "the link was slow enough to show that");
  });

  await t.step("a changed byte is found", async () => {
    await client.put("balance", DAMAGE_TARGET);
    await doctor(0);
    await odd.stop();
    changeDigit(join(odd.dataDir, "member/snap/db"), "9");
    await odd.start();
    assert.deepEqual(await doctor(3), [odd.id]);
    assert.equal(await odd.metric("etcd_mvcc_hash_rev_duration_seconds_count"), 0);
  });

  await t.step("once it is only history, --hash finds it, and so does a run under a CORRUPT alarm", async () => {
    await client.put("balance", "overwritten");
    await doctor(0);
    assert.deepEqual(await doctor(3, "--hash"), [odd.id]);
    const alarm = { action: "ACTIVATE", alarm: "CORRUPT", memberID: `${BigInt(`0x${odd.id}`)}` };
    const reply = await fetch(`${odd.clientUrl}/v3/maintenance/alarm`, { method: "POST", body: JSON.stringify(alarm) });
    assert.match(await reply.text(), /CORRUPT/);
    assert.deepEqual(await doctor(3), [odd.id]);
  });
});
