// @plan etcd=3.7 seconds=32 cores=0.45
import assert from "node:assert/strict";
import { startCluster } from "../../rig/cluster.ts";
import { quorate, quorateBinary, spawnQuorate } from "../../rig/quorate.ts";
import { until } from "../../rig/wait.ts";

const KEY = "/quorate/v1/reservation";
const MUTE = "/quorate/v1/proxies/mute";
const RACES = Number(Deno.env.get("QUORATE_TEST_RACES") ?? 10);

Deno.test("of two simultaneous begins exactly one is granted", async () => {
  await using cluster = await startCluster({ size: 3, noFsync: true });
  const begin = (member) => spawnQuorate(["maintenance", "begin", member.name, ...cluster.quorateFlags]);
  for (let race = 0; race < RACES; race++) {
    const members = [cluster.members[race % 3], cluster.members[(race + 1) % 3]];
    await using first = begin(members[0]);
    await using second = begin(members[1]);
    const rivals = [first, second];
    await until("both to be answered", () => rivals.every((rival) => !rival.running || /waiting: /.test(rival.log())));
    await Promise.race(rivals.map(({ exit }) => exit));
    const codes = (await Promise.all(rivals.map((rival) => rival.stop()))).map(({ code }) => code);
    assert.deepEqual(codes.toSorted(), [0, 143], rivals.map((rival) => rival.log()).join("\n"));
    const held = JSON.parse((await cluster.etcdctl(["get", KEY, "--print-value-only"])).stdout);
    assert.equal(held.memberId, members[codes.indexOf(0)].id);
    await cluster.etcdctl(["del", KEY]);
  }
});

Deno.test("what happens during a drain", async (t) => {
  await using cluster = await startCluster({ size: 3, noFsync: true });
  const run = (words) => quorate([...words.split(" "), "--json", ...cluster.quorateFlags]);
  const untilDraining = async (words) => {
    // A proxy that never answers keeps the command in its drain.
    await cluster.etcdctl(["put", MUTE, '{"version":1,"host":"mute"}']);
    const child = spawnQuorate([...words.split(" "), ...cluster.quorateFlags]);
    await child.waitFor("the drain mark", async () => (await stored()).includes('"drain":true'));
    return child;
  };
  const stored = async () => (await cluster.etcdctl(["get", KEY])).stdout;

  await t.step("begin is not granted once its reservation has been released", async () => {
    await using begin = await untilDraining("maintenance begin m2");
    await cluster.etcdctl(["del", "--prefix", "/quorate/"]);
    assert.equal((await begin.exit).code, 5, begin.log());
    assert.match(begin.log(), /released meanwhile/);
    assert.doesNotMatch(begin.log(), /still stands/);
  });

  await t.step("two begins of one holder share the reservation", async () => {
    await using first = await untilDraining("maintenance begin m2");
    const before = await stored();
    await using second = await untilDraining("maintenance begin m2");
    await until("the second to take it up", async () => await stored() !== before);
    await cluster.etcdctl(["del", MUTE]);
    for (const begin of [first, second]) assert.equal((await begin.exit).code, 0, begin.log());
    assert.equal((await run("maintenance end m2")).json().changed, true);
  });

  await t.step("an end that waits for the member does not release a later begin", async () => {
    const [member] = await cluster.followers();
    assert.equal((await run(`maintenance begin ${member.name}`)).code, 0);
    await member.kill();
    await using end = spawnQuorate(["maintenance", "end", member.name, ...cluster.quorateFlags]);
    await end.waitForLog("to serve and catch up");
    assert.equal((await run(`maintenance begin ${member.name}`)).json().changed, false);
    await member.start();
    assert.equal((await end.exit).code, 5, end.log());
    assert.match(end.log(), /reserved again meanwhile/);
    assert.equal((await run(`maintenance end ${member.name}`)).json().changed, true);
  });

  await t.step("nor does a run", async () => {
    const begin = [quorateBinary(), "maintenance", "begin", "m2", ...cluster.quorateFlags];
    const ran = await quorate(["maintenance", "run", "m2", "--no-restart", ...cluster.quorateFlags, "--", ...begin]);
    assert.deepEqual([ran.code, /reserved again meanwhile/.test(ran.stderr)], [5, true], ran.stderr);
    assert.equal((await run("maintenance end m2")).json().changed, true);
  });

  await t.step("but a begin that is refused leaves the reservation to the run", async () => {
    const [member, other] = await cluster.followers();
    const done = cluster.folder.file("done");
    const work = ["sh", "-c", 'until [ -e "$0" ] || ! kill -0 $PPID; do sleep 0.1; done', done];
    const words = ["maintenance", "run", member.name, "--no-restart", ...cluster.quorateFlags];
    await using running = spawnQuorate([...words, "--", ...work]);
    await running.waitForLog("running the command");
    const before = await stored();
    await other.kill();
    const refused = await run(`maintenance begin ${member.name}`);
    await other.start();
    assert.equal(refused.code, 5, refused.stderr);
    assert.equal(await stored(), before);
    Deno.writeTextFileSync(done, "");
    assert.equal((await running.exit).code, 0, running.log());
    assert.equal(await stored(), "");
  });

  await t.step("a proxy's answer from before a restore to a lower revision counts for nothing", async () => {
    await cluster.etcdctl(["put", MUTE, '{"version":1,"host":"mute","drainAck":1000000}']);
    const begun = await run("maintenance begin m2");
    await cluster.etcdctl(["del", MUTE]);
    assert.equal((await run("maintenance end m2")).json().changed, true);
    assert.match(begun.stderr, /the proxy on mute .* did not answer/);
  });

  await t.step("a second run on this machine waits for the first, unless that is dead", async () => {
    const words = ["maintenance", "run", "m2", "--no-restart", ...cluster.quorateFlags, "--"];
    await using first = spawnQuorate([...words, "sh", "-c", "while kill -0 $PPID; do sleep 0.1; done"]);
    await first.waitForLog("running the command");
    await using second = spawnQuorate([...words, "true"]);
    await second.waitForLog(/waiting: .* is reserved by/);
    await first.kill();
    assert.equal((await second.exit).code, 0, second.log());
    assert.equal(await stored(), "");
  });

  await t.step("defrag does not start once quorum needs the member", async () => {
    const [member, other] = await cluster.followers();
    await using defrag = await untilDraining(`defrag ${member.name}`);
    await other.kill();
    await cluster.etcdctl(["del", MUTE], { member });
    const { code } = await defrag.exit;
    await other.start();
    assert.equal(code, 5, defrag.log());
    assert.match(defrag.log(), /only 1 of 3 voters/);
    assert.equal(await stored(), "");
  });

  await t.step("a killed defrag leaves nobody reserved for good", async () => {
    await using defrag = await untilDraining("defrag m2");
    await defrag.kill();
    const [left] = (await run("maintenance list")).json().reservations;
    assert.deepEqual([left.operation, left.leased], ["defrag", true]);
    await cluster.etcdctl(["del", MUTE]);
    const begun = await run("maintenance begin m1");
    assert.equal(begun.code, 0, begun.stderr);
  });
});
