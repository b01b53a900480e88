// @plan etcd=3.7 seconds=31 cores=0.35
// Journals across an upgrade from the first release that had one. A clone without that commit has no such tests.
import assert from "node:assert/strict";
import { releasedBinary, RELEASES } from "../../../scripts/tools/released.ts";
import { base64 } from "../../rig/client.ts";
import { startCluster } from "../../rig/cluster.ts";
import { accessOf, follow, gateway, journalReaches, startRestored, stateOf } from "../../rig/journal.ts";
import { quorate } from "../../rig/quorate.ts";
import { snapshot, withRestoreTool } from "../../rig/snapshots.ts";
import { until } from "../../rig/wait.ts";

const old = await releasedBinary(RELEASES[1]);

for (const binary of old ? [old] : []) {
  Deno.test("what the release has journalled is restored, and continued", async (t) => {
    await using cluster = await startCluster({ size: 1, noFsync: true });
    const { folder, members: [member] } = cluster;
    const call = (path, body) => gateway(member.clientUrl, path, body);
    let writes = 0;
    const knowsEveryTtl = async (location) => {
      const build = ["build", "--from", location, "--allow-old-users", "--output", folder.file(crypto.randomUUID())];
      return Object.values((await snapshot(build)).json().guessedLeases).flat().length === 0;
    };
    /** Gives the state after a leased write. */
    const journalled = async (location, build) => {
      await using follower = follow(cluster, location, ["--flush-every", "100ms"], build);
      await follower.waitForLog("journalling");
      const { ID: lease } = await call("lease/grant", { TTL: 5000 });
      await call("kv/put", { key: base64(`leased ${++writes}`), lease });
      // The release records a TTL some time after the change, and its restore reads none that follows the last change.
      for (const value of ["one", "two"]) {
        const { header } = await call("kv/put", { key: base64("key"), value: base64(`${value} ${writes}`) });
        assert.equal((await journalReaches(location, Number(header.revision), follower)).length, 1);
        if (value === "one") await until("the TTL in the journal", () => knowsEveryTtl(location));
      }
      const state = await stateOf(member.clientUrl);
      await follower.stop();
      return state;
    };
    const assertRestores = async (state, ...source) => {
      await using restored = await startRestored(cluster, source);
      assert.deepEqual(await stateOf(restored.url, state.revision), state);
      for (const { lease: ID } of state.kvs.filter(({ key }) => atob(key).startsWith("leased"))) {
        assert.equal((await gateway(restored.url, "lease/timetolive", { ID })).grantedTTL, "5000");
      }
      assert.deepEqual(await accessOf(restored.url), await accessOf(member.clientUrl));
    };

    await t.step("either build goes on with the other's chain, and reads it", async () => {
      const location = folder.file("mixed");
      for (const build of [{ binary }, {}, { binary }]) {
        await assertRestores(await journalled(location, build), "--from", location);
        await snapshot(["verify", "--from", location]);
        assert.equal((await quorate(["kv", "get", "key", "--from", location], { binary })).stdout, `two ${writes}`);
      }
    });

    await t.step("the backups of a cluster that the release had restored, which it could not read itself", async () => {
      const location = folder.file("restored");
      // From its own journal, since it misses a TTL that this build has stored in a segment with no change.
      await journalled(folder.file("own"), { binary });
      await member.wipe();
      const restore = ["restore", "--from", folder.file("own"), "--data-dir", member.dataDir];
      await snapshot(restore, 0, { binary, ...withRestoreTool(cluster) });
      await member.start();
      const state = await journalled(location, { binary });
      const { place } = (await snapshot(["save", location, "--compress", ...cluster.quorateFlags], 0, { binary }))
        .json();
      await assertRestores(state, "--from", location, "--revision", `${state.revision}`);
      await assertRestores(state, place);
    });

    await t.step(
      "it never looked at users, so a cluster that has some needs the operator's word or one look",
      async () => {
        const location = folder.file("users");
        await call("auth/user/add", { name: "app", password: "secret" });
        const state = await journalled(location, { binary });
        const moment = ["--from", location, "--revision", `${state.revision}`];
        const { error } = (await snapshot(["build", ...moment, "--output", folder.file("built.db")], 5)).json();
        assert.equal(error.problem, "users");
        await assertRestores(state, ...moment, "--allow-old-users");
        await journalled(location, {});
        await assertRestores(state, ...moment);
      },
    );
  });
}
