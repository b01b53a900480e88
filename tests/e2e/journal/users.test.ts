// @plan etcd=3.7,3.5,3.4 seconds=48 cores=0.45
// Each series of etcd tells of a change of its users in its own way.
import assert from "node:assert/strict";
import { base64 } from "../../rig/client.ts";
import { startCluster } from "../../rig/cluster.ts";
import { accessOf, follow, gateway, journalReaches, ROOT_PASSWORD, startRestored } from "../../rig/journal.ts";
import { quorate } from "../../rig/quorate.ts";
import { snapshot } from "../../rig/snapshots.ts";

Deno.test("a journal restores the users of the moment, or refuses it", async (t) => {
  await using cluster = await startCluster({ size: 1, noFsync: true, flags: ["--bcrypt-cost=4"] });
  const { folder, members: [{ clientUrl }] } = cluster;
  const location = folder.file("backups");
  const call = (path, body = {}) => gateway(clientUrl, path, body);
  const put = async (value) =>
    Number((await call("kv/put", { key: base64("key"), value: base64(value) })).header.revision);
  const login = ["--user", "root", "--password-file", folder.write("password", ROOT_PASSWORD, 0o600)];
  /** Gives the revision after the changes. */
  const journalled = async (changes) => {
    await using follower = follow(cluster, location, [...login, "--flush-every", "100ms"]);
    await follower.waitForLog("journalling");
    await changes();
    const revision = await put("journalled");
    assert.doesNotMatch((await follower.stop()).stderr, /lack|failed/);
    assert.equal((await journalReaches(location, revision, follower)).length, 1);
    return revision;
  };
  const restoredAccess = async (...flags) => {
    await using restored = await startRestored(cluster, ["--from", location, ...flags]);
    return await accessOf(restored.url);
  };

  await t.step("authentication that is turned on stays on", async () => {
    await journalled(async () => {
      for (const name of ["root", "leaver"]) await call("auth/user/add", { name, password: ROOT_PASSWORD });
      await call("auth/user/grant", { user: "root", role: "root" });
    });
    await journalled(() => call("auth/enable"));
    const access = await restoredAccess();
    assert.deepEqual([access.enabled, access], [true, await accessOf(clientUrl)]);
  });

  await t.step("a user who is deleted while nobody looks makes the moments around that unknown", async () => {
    const [known, before] = [await journalled(() => {}), await accessOf(clientUrl)];
    const unknown = await put("unseen");
    await call("auth/user/delete", { name: "leaver" });
    await put("unseen too");
    await journalled(() => {});
    assert.deepEqual(Object.keys((await restoredAccess()).users), ["root"]);

    const moment = ["--from", location, "--revision", `${unknown}`];
    const { error } = (await snapshot(["build", ...moment, "--output", folder.file("built.db")], 5)).json();
    assert.deepEqual([error.problem, error.lastRevision], ["users", known]);
    assert.deepEqual(await restoredAccess("--revision", `${known}`), before);
    assert.deepEqual(await restoredAccess("--revision", `${unknown}`, "--allow-old-users"), before);
    assert.equal((await quorate(["kv", "get", "key", ...moment])).stdout, "unseen");
  });

  await t.step(
    "the moment that a refusal names is from before the change, though the revision has stayed",
    async () => {
      const before = await accessOf(clientUrl);
      await using follower = follow(cluster, location, [...login, "--flush-every", "100ms"]);
      await journalReaches(location, await put("looked at"), follower);
      // A heartbeat comes with one more look.
      const [{ until: since }] = await journalReaches(location, 1, follower);
      await follower.waitFor("a heartbeat", async () => (await journalReaches(location, 1, follower))[0].until > since);
      follower.freeze();
      const time = new Date().toISOString();
      await call("auth/user/add", { name: "intruder", password: "secret" });
      await follower.stop();
      const { error } =
        (await snapshot(["build", "--from", location, "--at", time, "--output", folder.file("built.db")], 5)).json();
      assert.deepEqual(await restoredAccess(.../can be had is (\S+) (\S+),/.exec(error.message).slice(1)), before);
    },
  );

  await t.step("authentication that is turned off stays off", async () => {
    await journalled(() => call("auth/disable"));
    assert.equal((await restoredAccess()).enabled, false);
  });
});

for (const guarded of [["secret"], []]) {
  Deno.test(`a journal that authentication has ended, with ${guarded.length} keys more, is not restored open`, async () => {
    await using cluster = await startCluster({ size: 1, noFsync: true, flags: ["--bcrypt-cost=4"] });
    const { folder, members: [{ clientUrl }] } = cluster;
    const location = folder.file("backups");
    const call = (path, body = {}) => gateway(clientUrl, path, body);
    const put = async (key) => Number((await call("kv/put", { key: base64(key), value: base64("x") })).header.revision);
    await using follower = follow(cluster, location, ["--flush-every", "100ms"]);
    await follower.waitForLog("journalling");
    await journalReaches(location, await put("early"), follower);
    let revision = await put("public");
    await journalReaches(location, revision, follower);

    // All between two looks. The writer has no login, so its open watch is the last that works.
    follower.freeze();
    await call("auth/user/add", { name: "root", password: ROOT_PASSWORD });
    await call("auth/user/grant", { user: "root", role: "root" });
    await call("auth/enable");
    for (const key of guarded) revision = await put(key);
    follower.signal("SIGCONT");
    await follower.waitForLog("is interrupted");
    await journalReaches(location, revision, follower);
    await follower.stop();

    const build = ["build", "--from", location, "--output", folder.file("built.db")];
    for (const moment of [[], ["--revision", `${revision}`]]) {
      const { error } = (await snapshot([...build, ...moment], 5)).json();
      assert.equal(error.problem, "users");
      assert.ok(error.lastRevision < revision, error.message);
    }

    const login = ["--user", "root", "--password-file", folder.write("password", ROOT_PASSWORD, 0o600)];
    await using loggedIn = follow(cluster, location, login);
    await journalReaches(location, await put("later"), loggedIn);
    await loggedIn.stop();
    await using after = await startRestored(cluster, ["--from", location]);
    assert.deepEqual(await accessOf(after.url), await accessOf(clientUrl));
  });
}
