// @plan etcd=3.7 since=3.7 seconds=96 cores=0.8
// Holds this build to the first release: to its build where the clone has that commit, and always to what it once wrote.
import assert from "node:assert/strict";
import { releasedBinary, RELEASES } from "../../../scripts/tools/released.ts";
import { assertFlagsKept, describeRelease, lostFacts, RECORDED } from "../../released/release.ts";
import { NEWCOMER, startTouredCluster, takeTour, TOKEN } from "../../released/tour.ts";
import { EtcdClient } from "../../rig/client.ts";
import { startCluster } from "../../rig/cluster.ts";
import { entryFor, memberInUse, waitAllHealthy } from "../../rig/proxy-view.ts";
import { startProxy } from "../../rig/proxy.ts";
import { quietWatch } from "../../rig/quiet.ts";
import { quorate } from "../../rig/quorate.ts";
import { withRestoreTool } from "../../rig/snapshots.ts";
import { until } from "../../rig/wait.ts";

const old = await releasedBinary(RELEASES[0]);
const releases = {
  "the release, as recorded": JSON.parse(Deno.readTextFileSync(RECORDED)),
  ...old && { "the release, as built": await describeRelease(old) },
};
const tour = await takeTour();

for (const [source, release] of Object.entries(releases)) {
  Deno.test(`every command, flag, variable and default is still there (${source})`, async () => {
    await assertFlagsKept(release.flags);
  });

  Deno.test(`every exit code, JSON field, route and metric is still there (${source})`, () => {
    const toured = (name) => Object.keys(release.outputs).some((line) => line.startsWith(name));
    assert.deepEqual(Object.keys(release.flags).filter((name) => !toured(name)), ["proxy", "completions"]);
    assert.deepEqual(lostFacts(release.outputs, tour.outputs), []);
  });
}

// The other way round, the release must be able to read what this build stores while a fleet is upgraded.
const pairs = [
  ...Object.entries(releases).map(([source, release]) => [`this build opens what was stored (${source})`, release]),
  ...old ? [["the release opens what this build stores", tour, old]] : [],
];
for (const [title, { keys, files, snapshot }, binary] of pairs) {
  Deno.test(title, async (t) => {
    await using cluster = await startTouredCluster();
    const { folder, members: [m1, , m3] } = cluster;
    using etcd = new EtcdClient(m1.clientUrl);
    const put = (start) => {
      const entries = Object.entries(keys).filter(([key]) => key.startsWith(start));
      assert.ok(entries.length > 0, start);
      return Promise.all(entries.map(([key, value]) => etcd.put(key, value)));
    };
    const run = async (line, ...more) => {
      const env = { ...withRestoreTool(cluster).env, ...TOKEN, QUORATE_ENDPOINTS: m1.clientUrl, QUORATE_JSON: "1" };
      const result = await quorate([...line.split(" "), ...more], { binary, env, cwd: folder.path });
      assert.equal(result.code, 0, result.stderr);
      return result.json();
    };

    await t.step("a proxy's state, a drain mark, a hold and another proxy's entry", async () => {
      folder.write("state/state.json", files["state.json"]);
      const nobody = ["--endpoints", cluster.freeAddress()];
      await using proxy = await startProxy(nobody, [], { binary, stateDir: folder.file("state") });
      await waitAllHealthy(proxy, cluster.members);
      const [[drainAck], [holdAck]] = [await put("/quorate/v1/reservation"), await put("/quorate/v1/hold")];
      await until("both to be obeyed", async () => {
        const entry = JSON.parse((await etcd.range("/quorate/v1/proxies/"))[0].value);
        return entry.drainAck === drainAck && entry.holdAck === holdAck;
      });
      assert.ok((await entryFor(proxy, m1.clientUrl)).drained);
      await proxy.stop();
      await put("/quorate/v1/proxies/");
      const { reservations: [{ holder, reason }], proxies } = await run("status");
      assert.deepEqual([holder, reason, proxies.some(({ host }) => host === "node-1")], ["node-1", "reboot", true]);
      assert.equal((await run("maintenance end m1 --holder node-1")).changed, true);
      await etcd.deletePrefix("/quorate/");
    });

    await t.step("a request to adopt", async () => {
      folder.write("adopting/adopt.json", files["adopt.json"]);
      assert.equal((await run("adopt --state-dir adopting", cluster.id)).changed, false);
    });

    await t.step("a snapshot, its record, its copy in the catalog, and a restored folder's mark", async () => {
      folder.write(`backups/${snapshot.name}`, Uint8Array.fromBase64(snapshot.bytes));
      folder.write(`backups/.${snapshot.name}.json`, files.record);
      await put("/quorate/v1/snapshots/");
      const { sha256, clusterId } = JSON.parse(files.record);
      const { snapshots: [listed] } = await run("snapshot list");
      for (const found of [listed, await run("snapshot verify --latest backups")]) {
        assert.deepEqual([found.sha256, found.clusterId], [sha256, clusterId]);
      }
      const restore = "snapshot restore --latest backups --data-dir data --name m1";
      assert.equal((await run(restore)).changed, true);
      const [size, modified] = JSON.parse(files["quorate-restore.json"]).database.split(" ");
      folder.write("data/member/quorate-restore.json", files["quorate-restore.json"]);
      Deno.truncateSync(folder.file("data/member/snap/db"), Number(size));
      Deno.utimeSync(folder.file("data/member/snap/db"), new Date(modified), new Date(modified));
      assert.equal((await run(restore)).changed, false);
    });

    await t.step("the bootstrap data", async () => {
      await put("/bootstrap/");
      await run("bootstrap restore --dir server");
      assert.equal(Deno.readTextFileSync(folder.file("server/tls/server-ca.key")), "stored");
    });

    await t.step("an environment file, and the note of an unfinished replacement", async () => {
      folder.write("etcd.env", files["etcd.env"]);
      const sorted = (text) => text.split(/[\n,"]/).sort();
      await run("member add m4 --env-file etcd.env", ...NEWCOMER);
      assert.deepEqual(sorted(Deno.readTextFileSync(folder.file("etcd.env"))), sorted(files["etcd.env"]));
      await run("member remove", NEWCOMER[1]);
      await cluster.moveLeader(m1);
      await cluster.removeMember(m3);
      await put("/quorate/v1/replacing/");
      assert.deepEqual((await run("member replace m3 --name m4 --dry-run", ...NEWCOMER)).steps, ["add", "promote"]);
    });
  });
}

const mixed = {
  "an old proxy obeys a new command": [old, undefined],
  "a new proxy obeys an old command": [undefined, old],
};
for (const [title, [ofProxy, ofCommand]] of old ? Object.entries(mixed) : []) {
  Deno.test(`${title}: its drain, and its hand-over`, async () => {
    await using cluster = await startCluster({ tls: true });
    await using proxy = await startProxy(cluster, [], { binary: ofProxy });
    using etcd = new EtcdClient(cluster.endpoints, cluster.tls);
    await waitAllHealthy(proxy, cluster.members);
    await until("the proxy to register", async () => (await etcd.range("/quorate/v1/proxies/")).length === 1);
    const member = await memberInUse(proxy, cluster);
    await cluster.moveLeader(member);
    using watch = await quietWatch(proxy.url, cluster.tls);
    const run = (verb) =>
      quorate(["maintenance", verb, member.name, "--json", ...cluster.quorateFlags], { binary: ofCommand });
    const { proxies } = (await run("begin")).json();
    assert.deepEqual([proxies.acknowledged.length, proxies.silent], [1, []]);
    await until("the client to be moved", () => watch.closed);
    assert.notEqual(await memberInUse(proxy, cluster), member);
    await until(
      "the hold's acknowledgement",
      async () => JSON.parse((await etcd.range("/quorate/v1/proxies/"))[0].value).holdAck,
    );
    assert.equal((await run("end")).code, 0);
    await proxy.child.waitForLog("no longer drained");
  });
}
