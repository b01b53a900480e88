import assert from "node:assert/strict";
import * as fc from "fast-check";
import { base64 } from "../rig/client.ts";
import { startCluster } from "../rig/cluster.ts";
import { follow, gateway, journalReaches, startRestored, stateOf } from "../rig/journal.ts";
import { snapshot } from "../rig/snapshots.ts";
import { until } from "../rig/wait.ts";

const STEPS = 400;
const SAMPLES = 50;
const LONG_TTL = 900;

Deno.test("every moment of the journal restores to what the cluster had, through kills and compactions", async () => {
  await using cluster = await startCluster();
  const location = cluster.folder.file("backups");
  const dice = await fc.sample(fc.noBias(fc.nat()), { seed: 16, numRuns: 30 * STEPS });
  const roll = (sides) => dice.pop() % sides;
  await using followers = new AsyncDisposableStack();
  const startFollower = () =>
    followers.use(follow(cluster, location, ["--flush-every", "200ms", "--cron", "*/7 * * * * *"]));
  let follower = startFollower();
  await follower.waitForLog("journalling");

  const call = (path, body) =>
    until(path, () => gateway(cluster.members.find(({ running }) => running).clientUrl, path, body));
  const key = () => base64(`/${roll(4)}/${roll(30)}`);
  const value = () => base64(`${roll(1e9)} `.repeat([0, 1, 1, 30, 1000][roll(5)]));
  const longLeases = [];
  const grant = async (TTL) => (await call("lease/grant", { TTL })).ID;
  const operations = [
    () => call("kv/put", { key: key(), value: value() }),
    () => call("kv/put", { key: key(), value: value() }),
    () => call("kv/deleterange", { key: key() }),
    () => {
      const [folder, other] = [roll(4), 4 + roll(2)];
      const puts = Array.from(
        { length: 1 + roll(8) },
        (_, index) => ({ request_put: { key: base64(`/${other}/${index}`), value: value() } }),
      );
      return call("kv/txn", {
        success: [
          { request_delete_range: { key: base64(`/${folder}/1`), range_end: base64(`/${folder}/2`) } },
          ...puts,
        ],
      });
    },
    async () => {
      const long = roll(2) === 0;
      const lease = await grant(long ? LONG_TTL : 2);
      if (long) longLeases.push(lease);
      await gateway(cluster.members.find(({ running }) => running).clientUrl, "kv/put", {
        key: key(),
        value: value(),
        lease,
      }).catch(() => {});
    },
  ];
  // A new snapshot can be ahead of the segments for a moment.
  const unbrokenUntil = (revision) =>
    until("one span", async () => (await journalReaches(location, revision, follower)).length === 1, {
      detail: () => follower.log(),
    });
  const states = [];
  const record = async () =>
    states[
      states.push(await until("the keys", () => stateOf(cluster.members.find(({ running }) => running).clientUrl))) - 1
    ];
  for (let step = 1; step <= STEPS; step++) {
    await operations[roll(operations.length)]();
    const { revision } = await record();
    const member = cluster.members[roll(3)];
    if (step % 100 === 20) await member.kill();
    if (step % 100 === 40) await cluster.start();
    if (step % 100 === 60) await follower.kill();
    if (step % 100 === 80) follower = startFollower();
    if (step % 100 === 0) {
      await unbrokenUntil(revision);
      await call("kv/compaction", { revision: revision - roll(10) - 1 });
    }
  }
  const last = await record();
  await unbrokenUntil(last.revision);
  await follower.stop();
  await snapshot(["verify", "--latest", location, "--max-age", "1h"]);

  const ttls = [];
  const check = async (state) => {
    await using restored = await startRestored(cluster, ["--from", location, "--revision", `${state.revision}`]);
    assert.deepEqual(await stateOf(restored.url, state.revision), state);
    const { kvs } = await stateOf(restored.url);
    for (const { lease } of kvs.filter(({ lease }) => longLeases.includes(lease)).slice(0, 5)) {
      ttls.push(Number((await gateway(restored.url, "lease/timetolive", { ID: lease })).grantedTTL));
    }
    // etcd must be able to work on the pages that we wrote.
    await gateway(restored.url, "kv/deleterange", { key: base64("/"), range_end: base64("0") });
    const { header } = await gateway(restored.url, "kv/put", { key: key(), value: value() });
    await gateway(restored.url, "kv/compaction", { revision: header.revision, physical: true });
  };
  const chosen = Array.from({ length: SAMPLES }, () => states[roll(states.length)]);
  for (let next = 0; next < SAMPLES; next += 2) await Promise.all(chosen.slice(next, next + 2).map(check));
  // A follower can be killed before it has learned one.
  assert.deepEqual(ttls.filter((ttl) => ttl !== LONG_TTL && ttl !== 60), []);
  assert.ok(ttls.filter((ttl) => ttl === LONG_TTL).length > ttls.length / 2, `${ttls}`);
});
