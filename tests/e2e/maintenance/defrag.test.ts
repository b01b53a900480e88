// @plan etcd=3.7 seconds=27 cores=0.35
import assert from "node:assert/strict";
import { once } from "node:events";
import http2 from "node:http2";
import { fill } from "../../rig/client.ts";
import { startCluster } from "../../rig/cluster.ts";
import { quorate, spawnQuorate } from "../../rig/quorate.ts";
import { until } from "../../rig/wait.ts";
import { databaseSizes, makeWaste } from "../../rig/waste.ts";

const MB = 1e6;

/** A snapshot that nobody reads keeps the old database open, so a defragmentation cannot finish. */
async function stallDefragmentation(member) {
  const session = http2.connect(member.clientUrl).on("error", () => {});
  const path = "/etcdserverpb.Maintenance/Snapshot";
  const stream = session.request({ ":method": "POST", ":path": path, "content-type": "application/grpc" });
  stream.on("error", () => {}).end(new Uint8Array(5));
  await once(stream, "response");
  return { [Symbol.dispose]: () => session.destroy() };
}

Deno.test("rolling defragmentation", async (t) => {
  await using cluster = await startCluster({ size: 3, noFsync: true });
  const defrag = (...args) => quorate(["defrag", "--json", ...cluster.quorateFlags, ...args]);
  const defragmented = (result) => result.json().members.filter((m) => m.result === "defragmented").map((m) => m.name);
  const sizes = () => Promise.all(cluster.members.map(async (member) => (await databaseSizes(cluster, member)).dbSize));
  const revision = async () => JSON.parse((await cluster.etcdctl(["get", "a", "-w", "json"])).stdout).header.revision;
  await fill(cluster, 2 * MB);
  await makeWaste(cluster, 4 * MB);

  await t.step("a dry run, or too little waste, writes nothing", async () => {
    const before = [await revision(), await sizes()];
    assert.equal(defragmented(await defrag("--dry-run")).length, 3);
    assert.deepEqual(defragmented(await defrag("--if-wasted", "95%")), []);
    assert.equal((await defrag("--if-wasted", "30", "--min-wasted", "1GB")).json().changed, false);
    assert.deepEqual([await revision(), await sizes()], before);
  });

  await t.step("the leader goes last, and hands over first", async () => {
    await cluster.moveLeader(cluster.members[0]);
    const result = await defrag("--if-wasted", "30");
    assert.equal(result.code, 0, result.stderr);
    assert.equal(defragmented(result)[2], "m1");
    assert.match(result.stderr, /moved leadership from m1[^]*defragmenting m1/);
    assert.ok(result.json().freed > 10 * MB, result.stdout);
    assert.ok((await sizes()).every((size) => size < 3 * MB));
    assert.equal((await cluster.etcdctl(["get", "--prefix", "/quorate/"])).stdout, "");
  });

  await t.step("runs on every node at once do each member once", async () => {
    await makeWaste(cluster, 4 * MB);
    const results = await Promise.all(cluster.members.map(() => defrag("--if-wasted", "30")));
    assert.deepEqual(results.map(({ code }) => code), [0, 0, 0], results.map(({ stderr }) => stderr).join("\n"));
    assert.deepEqual(results.flatMap(defragmented).sort(), ["m1", "m2", "m3"]);
  });

  await t.step("after a run that gave up, nothing starts until that member serves again", async () => {
    const [slow, next] = await cluster.followers();
    using stall = await stallDefragmentation(slow);
    await using first = spawnQuorate(["defrag", slow.name, ...cluster.quorateFlags]);
    await first.waitForLog("defragmenting");
    await until(
      "etcd to begin",
      () => [...Deno.readDirSync(`${slow.dataDir}/member/snap`)].some(({ name }) => name.startsWith("db.tmp")),
    );
    assert.match((await first.stop()).stderr, /may still be defragmenting/);
    await using second = spawnQuorate(["defrag", next.name, ...cluster.quorateFlags]);
    await second.waitForLog(new RegExp(`waiting: ${slow.name} .* still being defragmented`));
    stall[Symbol.dispose]();
    assert.equal((await second.exit).code, 0, second.log());
  });

  await t.step("with a member down it refuses the others, and skips that one", async () => {
    const [down, other] = await cluster.followers();
    await down.kill();
    assert.equal((await defrag("--dry-run")).code, 5);
    assert.match((await defrag()).json().error.message, /only 1 of 3 voters/);
    const skipped = await defrag(down.name);
    assert.deepEqual([skipped.code, skipped.json().members[0].result], [3, "skipped"]);
    assert.deepEqual(defragmented(await defrag(other.name, "--force")), [other.name]);
  });

  await t.step("bad arguments", async () => {
    assert.equal((await defrag("--if-wasted", "130")).code, 2);
    assert.equal((await defrag("m9")).code, 6);
  });
});
