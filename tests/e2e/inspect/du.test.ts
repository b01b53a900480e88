// @plan etcd=3.7 seconds=34 cores=0.35
import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import { EtcdClient, fill } from "../../rig/client.ts";
import { startCluster } from "../../rig/cluster.ts";
import { startKine } from "../../rig/kine.ts";
import { quorate, spawnQuorate } from "../../rig/quorate.ts";
import { openTerminal } from "../../rig/terminal.ts";
import { databaseSizes, makeWaste } from "../../rig/waste.ts";

const HOT = "/app/state/hot";
const EVENT_BYTES = "/registry/events/default/00000000".length + 100;

Deno.test("du", async (t) => {
  await using cluster = await startCluster({ size: 1, noFsync: true, quotaBytes: 50e6 });
  using client = new EtcdClient(cluster.endpoints);
  const run = (...args: string[]) => quorate([...args, ...cluster.quorateFlags]);
  const du = async (...args: string[]) => (await run("du", "--json", ...args)).json();
  const sizes = ({ prefixes }) =>
    prefixes.map(({ prefix, keys, liveBytes, historyBytes }) => [prefix, keys, liveBytes, historyBytes]);

  await fill(cluster, 3000 * 100, { prefix: "/registry/events/default/", valueBytes: 100 });
  await client.put("/app/gone/a", "12345");
  await client.put(HOT, "x".repeat(10_000));
  await makeWaste(cluster, 4e6);
  await client.deletePrefix("/waste-made");
  await client.deletePrefix("/app/gone/");
  const halfway = await client.put("/odd/\x1b[2J", "");
  for (let count = 0; count < 99; count++) await client.put(HOT, "x".repeat(10_000));
  const expected = [
    ["/app/state/", 1, 10_014, 99 * 10_014],
    ["/registry/events/", 3000, 3000 * EVENT_BYTES, 0],
  ];

  await t.step("names the key that filled the database, and agrees with etcdctl", async () => {
    const report = await du("--top", "100");
    assert.deepEqual(sizes(report).slice(0, 2), expected);
    assert.deepEqual(sizes(report).find(([prefix]) => prefix === "/app/gone/"), ["/app/gone/", 0, 0, 16 + 11]);
    const hot = { key: HOT, keyEncoding: "utf8", changes: 100, liveBytes: 10_014, historyBytes: 99 * 10_014 };
    assert.deepEqual(report.keys[0], hot);
    const { header, kvs } = (await cluster.etcdctl(["get", "", "--prefix", "-w", "json"])).json();
    const bytes = kvs.reduce((sum, { key, value = "" }) => sum + atob(key).length + atob(value).length, 0);
    assert.deepEqual([report.revision, report.keyCount, report.liveBytes], [header.revision, kvs.length, bytes]);
    assert.deepEqual([report.history, report.quotaBytes, report.member], ["counted", 50e6, "m1"]);
    assert.ok(report.freeBytes > 2e6 && report.freeBytes < report.dbSizeBytes);
  });

  await t.step("takes a prefix, a depth and a revision", async () => {
    assert.deepEqual(sizes(await du("/registry/events/")), [[
      "/registry/events/default/",
      3000,
      3000 * EVENT_BYTES,
      0,
    ]]);
    for (const how of [[], ["--estimate"]]) {
      const report = await du("/a", "--depth", "1", "--revision", `${halfway}`, ...how);
      assert.deepEqual([report.revision, ...sizes(report)], [halfway, ["/app/", 1, 10_014, 27]]);
    }
    assert.equal((await du("/odd/")).keys[0].key, Buffer.from("/odd/\x1b[2J").toString("base64"));
    assert.equal((await run("du", "--top", "0")).code, 2);
  });

  await t.step("reads a snapshot with no cluster, and finds the free pages that etcd reports", async () => {
    const file = cluster.folder.file("etcd.db");
    await cluster.etcdctl(["snapshot", "save", file]);
    const report = (await quorate(["du", "--snapshot", file, "--top", "2", "--json"])).json();
    assert.deepEqual(sizes(report), expected);
    const { dbSizeInUse } = await databaseSizes(cluster, cluster.members[0]);
    // etcd counts the pages that its last commit let go as in use.
    const apart = dbSizeInUse - (report.dbSizeBytes - report.freeBytes);
    assert.ok(apart >= 0 && apart < 200_000, `${apart} bytes apart`);
    await run("snapshot", "save", cluster.folder.file("backups"));
    const newest = await quorate(["du", "--from", cluster.folder.file("backups"), "--top", "2", "--json"]);
    assert.deepEqual(sizes(newest.json()), expected);
    const earlier = await quorate(["du", "/app/state/", "--snapshot", file, "--revision", `${halfway + 1}`, "--json"]);
    assert.deepEqual(sizes(earlier.json()), [["/app/state/", 1, 10_014, 10_014]]);
    assert.equal((await quorate(["du", "--snapshot", file, "--estimate"])).code, 2);
  });

  await t.step("draws bars on a terminal only, and shows a key as text", async () => {
    await using terminal = await openTerminal({ QUORATE_ENDPOINTS: cluster.endpoints[0] });
    await terminal.type("quorate du --top 3");
    await terminal.shows(/ ░{12} {2}\/app\/state\/\n.* █{5} +\/registry\/events\/\n/);
    const { stdout } = await run("du", "/odd/");
    assert.match(stdout, /KEY\n +9 B +0 B +1 {2}\/odd\/\\x1b\[2J\n$/);
  });

  await t.step("estimates where there is no place for a snapshot", async () => {
    const result = await run("du", "--json", "--top", "2", "--temp-dir", cluster.folder.file("absent"));
    assert.match(result.stderr, /only estimated.*cannot write to/);
    assert.deepEqual([result.json().history, sizes(result.json())], ["estimated", expected]);
  });

  await t.step("and top need only the right to read the prefix", async () => {
    const setUp = ["user add app:secret", "role add app", "role grant-permission app read --prefix /app/"];
    for (const words of [...setUp, "user grant-role app app"]) await cluster.etcdctl(words.split(" "));
    await cluster.enableAuth("root-secret");
    const login = ["--user", "app", "--password-file", cluster.folder.write("password", "secret", 0o600)];
    const report = await du("/app/", ...login);
    assert.deepEqual([report.history, ...sizes(report)], ["estimated", expected[0], ["/app/gone/", 0, 0, 27]]);
    assert.equal((await run("top", "/app/", "--for", "100ms", ...login)).code, 0);
    for (const command of ["du", "top"]) {
      const { kind, message } = (await run(command, "--json", ...login)).json().error;
      assert.equal(kind, "denied");
      assert.match(message, /give a PREFIX/);
    }
  });
});

Deno.test("top and du work on kine", async () => {
  await using kine = await startKine();
  using client = new EtcdClient(kine.url);
  await using top = spawnQuorate(["top", "--for", "2s", "--json", "--log-level", "debug", ...kine.quorateFlags]);
  await top.waitForLog("counting writes");
  await client.create("/registry/pods/default/a", "12345");
  const { history, prefixes } = (await quorate(["du", "/registry/pods/", "--json", ...kine.quorateFlags])).json();
  assert.deepEqual([history, prefixes[0].liveBytes, prefixes[0].historyBytes], ["unknown", 29, null]);
  assert.deepEqual((await top.exit).json().keys.map(({ key }) => key), ["/registry/pods/default/a"]);
});
