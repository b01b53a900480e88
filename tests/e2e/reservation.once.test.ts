import assert from "node:assert/strict";
import { startCluster } from "../support/cluster.ts";
import { quorate, spawnQuorate } from "../support/quorate.ts";
import { until } from "../support/wait.ts";

const KEY = "/quorate/v1/reservation";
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

Deno.test("a killed defrag leaves nobody reserved for good", async () => {
  await using cluster = await startCluster({ size: 3, noFsync: true });
  const run = (words) => quorate([...words.split(" "), "--json", ...cluster.quorateFlags]);
  // A proxy that never answers keeps the run in its drain.
  await cluster.etcdctl(["put", "/quorate/v1/proxies/mute", '{"version":1,"host":"mute"}']);
  await using defrag = spawnQuorate(["defrag", "m2", ...cluster.quorateFlags]);
  await defrag.waitFor(
    "the drain mark",
    async () => (await cluster.etcdctl(["get", KEY])).stdout.includes('"drain":true'),
  );
  await defrag.kill();
  const [left] = (await run("maintenance list")).json().reservations;
  assert.deepEqual([left.operation, left.leased], ["defrag", true]);
  await cluster.etcdctl(["del", "/quorate/v1/proxies/mute"]);
  const begun = await run("maintenance begin m1");
  assert.equal(begun.code, 0, begun.stderr);
});
