// @plan etcd=3.7 seconds=85 cores=0.45
import assert from "node:assert/strict";
import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { journalReaches } from "../../rig/journal.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { startFleet } from "../../rig/nodes.ts";
import { quorate } from "../../rig/quorate.ts";
import { snapshot } from "../../rig/snapshots.ts";
import { until } from "../../rig/wait.ts";

const AUTHORITY_KEY = "/quorate/v1/authority";

namespaceTest("a node's backups", async (t) => {
  await using fleet = await startFleet(1);
  const [node] = fleet.machines;
  const location = fleet.folder.file("backups");
  const token = ["--token-file", fleet.tokenFile];
  const put = async (value) => {
    using client = node.client();
    const revision = await client.put("key", value);
    await journalReaches(location, revision, node.child);
    return revision;
  };
  const backups = (what, condition) =>
    until(what, async () => {
      const { backups } = (await node.quorate(["node", "status", "--json"])).json();
      return condition(backups) && backups;
    }, { timeoutMs: 60_000, intervalMs: 300, detail: () => node.log() });
  const metric = async (name) => (await node.expect(0, "metrics")).metrics.find((each) => each.name === name)?.value;
  const resetTo = async (...source) => {
    const reset = ["node", "reset", ...source, ...token, "--peers", node.host];
    const { clusterId } = await node.expect(0, ...reset);
    assert.equal((await node.expect(0, ...reset)).changed, false);
    await node.up([node], "--journal", "--snapshot-to", location).waitForLog("journalling");
    assert.equal(await fleet.waitHealthy([node]), clusterId);
    return clusterId;
  };

  await t.step("a location that cannot be written is refused before anything starts", async () => {
    const { code, stderr } = await node.up([node], "--snapshot-to", join(fleet.tokenFile, "backups")).exit;
    assert.deepEqual([code, /cannot save its backups/.test(stderr), /runs as process/.test(stderr)], [2, true, false]);
  });

  await t.step("the first snapshot is saved at once, and the commands need no arguments", async () => {
    await node.up([node], "--journal", "--snapshot-to", location).waitForLog("journalling");
    const report = await backups("a snapshot", (report) => report.newestSnapshot && report.journalLagSeconds !== null);
    assert.deepEqual(report.problems, []);
    assert.equal(await metric("quorate_node_backups_failing"), 0);
    assert.ok(await metric("quorate_journal_lag_seconds") < 60);
    const { place } = await node.expect(0, "snapshot", "save");
    const revision = await put("wanted");
    const listed = await node.expect(0, "snapshot", "list");
    assert.deepEqual([listed.snapshots.length, listed.snapshots[0].place, listed.journal.length], [2, place, 1]);
    const verified = await node.expect(0, "snapshot", "verify");
    assert.deepEqual([verified.place, verified.journal.toRevision >= revision], [place, true]);
    const drilled = await node.expect(0, "snapshot", "drill");
    assert.deepEqual([drilled.revision >= revision, drilled.compared, drilled.ca], [true, true, "opened"]);
    const wrong = fleet.folder.write("other-token", (await quorate(["token", "new"])).stdout);
    await node.expect(7, "snapshot", "drill", "--token-file", wrong);
  });

  let clusterId;
  await t.step("an empty machine is reset to a moment, and so is that cluster in its turn", async () => {
    for (const wanted of ["wanted", "wanted again"]) {
      await put(wanted);
      const time = new Date().toISOString();
      const last = await put("a mistake");
      await node.wipe();
      clusterId = await resetTo("--from", location, "--at", time);
      assert.equal((await node.expect(0, "kv", "get", "key")).value, wanted);
      assert.ok(await put("after the reset") > last);
      assert.equal((await node.expect(0, "snapshot", "drill")).compared, true);
    }
  });

  await t.step("a damaged CA in etcd is mended, and a backup from meanwhile still resets", async () => {
    using client = node.client();
    const damaged = fleet.folder.file("damaged.db");
    node.child.freeze();
    const sealed = await client.get(AUTHORITY_KEY);
    const revision = await client.put(AUTHORITY_KEY, sealed.slice(0, sealed.length / 2));
    await node.expect(0, "snapshot", "save", "--output", damaged, "--endpoints", node.clientUrl);
    await client.ask("compact", { revision });
    await node.expect(0, "snapshot", "save", "--output", `${damaged}.compacted`, "--endpoints", node.clientUrl);
    node.child.signal("SIGCONT");
    await node.child.waitForLog("puts its own copy back");
    await until("a sound copy", async () => (await client.get(AUTHORITY_KEY)).length >= sealed.length);
    await snapshot(["verify", damaged]);
    assert.equal((await snapshot(["verify", `${damaged}.compacted`], 2)).json().error.problem, "authority");

    await node.wipe();
    await node.expect(2, "node", "reset", "--snapshot", `${damaged}.compacted`, ...token, "--peers", node.host);
    assert.notEqual(await resetTo("--snapshot", damaged), clusterId);
  });

  await t.step("a location that fails shows everywhere, and the backups go on once it is back", async () => {
    await node.child.stop();
    Deno.renameSync(location, `${location}.away`);
    Deno.writeTextFileSync(location, "");
    node.start();
    await node.waitFor("serving");
    await backups("the problem", ({ problems }) => problems.some((problem) => /no backups can be saved/.test(problem)));
    assert.equal(await metric("quorate_node_backups_failing"), 1);
    assert.deepEqual(
      (await node.expect(3, "doctor", "--skip", "versions")).findings.map(({ check }) => check).slice(0, 1),
      ["backups"],
    );
    Deno.removeSync(location);
    await backups("the cure", ({ problems, newestSnapshot }) => problems.length === 0 && newestSnapshot);
    assert.ok(readdirSync(location).some((name) => name.startsWith("quorate-cp1-")));
  });

  await t.step("a folder that goes between two saves shows too, and is not made again", async () => {
    Deno.renameSync(location, `${location}.unmounted`);
    await backups("the problem", ({ problems }) => problems.some((problem) => /no backups can be saved/.test(problem)));
    assert.ok(!existsSync(location));
  });
});
