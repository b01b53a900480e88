// @plan etcd=3.7 seconds=52 cores=0.55
import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { fill } from "../../rig/client.ts";
import { startCluster } from "../../rig/cluster.ts";
import { quorate, spawnQuorate } from "../../rig/quorate.ts";
import { tempFolder } from "../../rig/temp.ts";

const KEY = "/quorate/v1/reservation";

Deno.test("the right to stop a member", async (t) => {
  await using cluster = await startCluster({ size: 3, tls: true });
  using folder = tempFolder();
  const [m1, m2, m3] = ["m1", "m2", "m3"].map((name) => cluster.members.find((member) => member.name === name));
  const argv = (words, command) => [...words.split(" "), ...cluster.quorateFlags, "--json", ...command];
  const expect = async (code, words, ...rest) => {
    const result = await quorate(argv(words, rest));
    assert.equal(result.code, code, `${words}: ${result.stderr}`);
    return result.json();
  };
  // glibc then overwrites what is freed, so that a crash at a stopping member's GOAWAY is certain, not rare.
  const start = (words, ...rest) => spawnQuorate(argv(words, rest), { env: { MALLOC_PERTURB_: "165" } });
  const reserved = async () => (await expect(0, "maintenance list")).reservations.map((held) => held.memberName);

  await t.step("leader prints and moves", async () => {
    await cluster.moveLeader(m1);
    assert.equal((await quorate(["leader", ...cluster.quorateFlags])).stdout, "m1\n");
    assert.equal((await expect(0, "leader --move-off m2")).changed, false);
    assert.equal((await expect(0, "leader --move-to m2 --dry-run")).changed, true);
    assert.equal(await cluster.leader(), m1);
    const moved = await expect(0, "leader --move-to m2");
    assert.deepEqual([moved.previous.id, moved.leader.id, moved.changed], [m1.id, m2.id, true]);
    assert.equal(await cluster.leader(), m2);
  });

  await t.step("begin takes leadership away, and may be run again", async () => {
    assert.equal((await expect(0, "maintenance begin m2 --dry-run")).reserved, false);
    assert.equal(await cluster.leader(), m2);
    assert.equal((await expect(0, "maintenance begin m2 --holder alice --reason kernel")).changed, true);
    assert.notEqual(await cluster.leader(), m2);
    assert.equal((await expect(0, "maintenance begin m2 --holder alice")).changed, false);
  });

  await t.step("others are refused, and told who holds it", async () => {
    const { error } = await expect(5, "maintenance begin m1 --holder alice --timeout 3s");
    assert.match(error.message, /m2 .* reserved by alice for maintenance since 20\d\d-.*"kernel"/);
    await expect(5, "maintenance begin m2 --holder bob --dry-run");
    await expect(5, "maintenance end m2 --holder bob");
    await expect(5, "leader --move-to m2");
    assert.equal((await expect(0, "maintenance end m1 --holder alice")).changed, false);
  });

  await t.step("end waits for the member, and then the next one gets its turn", async () => {
    await m2.kill();
    await using next = start("maintenance begin m3 --holder bob");
    await next.waitForLog("waiting: m2");
    assert.match((await expect(4, "maintenance end m2 --holder alice --timeout 3s")).error.message, /m2 .* not back/);
    await expect(4, "maintenance end m2 --holder alice --dry-run");
    await using ending = start("maintenance end m2 --holder alice");
    await m2.start();
    assert.equal((await ending.exit).code, 0, ending.log());
    assert.equal((await next.exit).code, 0, next.log());
    assert.deepEqual(await reserved(), ["m3"]);
    await expect(0, "maintenance end m3 --force");
  });

  await t.step("with a member down, only that one may be stopped", async () => {
    const [down, other] = await cluster.followers();
    await down.kill();
    const { error } = await expect(5, `maintenance begin ${other.name}`);
    assert.match(error.message, new RegExp(`only 1 of 3 voters.*${down.name}`));
    await expect(5, `maintenance begin ${other.name} --allow-outage`);
    assert.deepEqual(await reserved(), []);
    await using repair = start(`maintenance run ${down.name}`, "--", "true");
    await repair.waitForLog("to restart");
    await down.start();
    assert.equal((await repair.exit).code, 0, repair.log());
  });

  await t.step("run waits for a restart that comes after CMD has returned, and a pause is none", async () => {
    await using running = start("maintenance run m1", "--", "true");
    await running.waitForLog("to restart");
    m1.freeze();
    await assert.rejects(m1.get("/health", 2500));
    m1.thaw();
    await m1.waitHealthy();
    assert.deepEqual(await reserved(), ["m1"]);
    await m1.stop();
    assert.deepEqual(await reserved(), ["m1"]);
    await m1.start();
    assert.equal((await running.exit).code, 0, running.log());
    assert.deepEqual(await reserved(), []);
  });

  await t.step("run sees a restart that is over before CMD returns", async () => {
    const script = 'touch "$1"; until [ -e "$2" ]; do sleep 0.05; done';
    await using running = start(
      "maintenance run m2",
      "--",
      "sh",
      "-c",
      script,
      "sh",
      folder.file("a"),
      folder.file("b"),
    );
    await running.waitFor("CMD to start", () => existsSync(folder.file("a")));
    await m2.kill();
    await m2.start();
    folder.write("b", "");
    assert.equal((await running.exit).code, 0, running.log());
  });

  await t.step("a signal or a failed CMD leaves the reservation standing, and a rerun resumes", async () => {
    await using running = start("maintenance run m3", "--", "true");
    await running.waitForLog("to restart");
    assert.equal((await running.stop()).code, 143);
    assert.match(running.log(), new RegExp(`still stands.*quorate maintenance end ${m3.id}`));
    assert.equal((await expect(10, "maintenance run m3", "--", "sh", "-c", "exit 42")).error.exitCode, 42);
    assert.deepEqual(await reserved(), ["m3"]);
    await expect(0, "maintenance run m3 --no-restart", "--", "true");
    assert.deepEqual(await reserved(), []);
  });

  await t.step("one from another cluster or for a removed member is void", async () => {
    for (const [clusterId, memberId] of [["abc", m1.id], [cluster.id, "def"]]) {
      await cluster.etcdctl(["put", KEY, JSON.stringify({ version: 1, clusterId, memberId, holder: "old" })]);
      assert.deepEqual(await reserved(), []);
    }
    await expect(0, "maintenance run m2 --no-restart", "--", "true");
  });

  await t.step("one that cannot be read is honoured until it is cleared by force", async () => {
    await cluster.etcdctl(["put", KEY, '{"version":2}']);
    assert.match((await expect(5, "maintenance begin m1")).error.message, /end MEMBER --force/);
    assert.equal((await expect(0, "maintenance end m1 --force")).changed, true);
    assert.deepEqual(await reserved(), []);
  });
});

Deno.test("maintenance of a sole voter", async (t) => {
  await using cluster = await startCluster({ size: 1, quotaBytes: 2 * 1024 * 1024 });
  const [member] = cluster.members;
  const run = (words) => quorate([...words.split(" "), ...cluster.quorateFlags]);

  await t.step("needs --allow-outage, and the reservation outlives the reboot", async () => {
    const refused = await run("maintenance begin m1");
    assert.equal(refused.code, 5);
    assert.match(refused.stderr, /1 voter.*--allow-outage/);
    assert.equal((await run("leader --move-off m1")).code, 5);
    assert.equal((await run("maintenance begin m1 --allow-outage")).code, 0);
    await member.kill();
    await using ending = spawnQuorate(["maintenance", "end", "m1", "--json", ...cluster.quorateFlags]);
    await member.start();
    assert.equal((await ending.exit).json().changed, true, ending.log());
  });

  await t.step("under NOSPACE end and defrag work, and begin is exit 9 unless forced", async () => {
    assert.equal((await run("maintenance begin m1 --allow-outage")).code, 0);
    await assert.rejects(async () => {
      for (;;) await fill(cluster, 256 * 1024);
    }, /space exceeded/);
    assert.equal((await run("defrag --timeout 2s")).code, 5);
    const ended = await run("maintenance end m1 --json");
    assert.equal(ended.json().changed, true, ended.stderr);
    assert.equal((await run("maintenance begin m1 --allow-outage --dry-run")).code, 9);
    assert.equal((await run("maintenance begin m1 --allow-outage")).code, 9);
    assert.equal((await run("maintenance begin m1 --force --json")).json().reserved, false);
    const defragged = await run("defrag");
    assert.equal(defragged.code, 0, defragged.stderr);
    assert.match(defragged.stderr, /clients will pause[^]*defragmented m1[^]*recover nospace/);
  });
});
