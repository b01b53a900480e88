// @plan etcd=3.7,3.4 seconds=56 cores=0.35
import assert from "node:assert/strict";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { connect, createServer, type Socket } from "node:net";
import { freePort } from "../../rig/addresses.ts";
import { startCluster } from "../../rig/cluster.ts";
import { memberCommand, UNCHECKED } from "../../rig/member-command.ts";
import { mustRun } from "../../rig/process.ts";
import { quorate, spawnQuorate } from "../../rig/quorate.ts";
import { tempFolder } from "../../rig/temp.ts";
import { until } from "../../rig/wait.ts";

Deno.test("adding members", async (t) => {
  await using cluster = await startCluster({ size: 1, flags: UNCHECKED });
  using folder = tempFolder();
  const member = memberCommand(cluster);
  const [m1, m2, m3] = [cluster.members[0], await cluster.prepareMember(), await cluster.prepareMember()];
  const addM2 = ["add", "m2", "--peer-urls", m2.peerUrl];
  const envFile = folder.write("etcd.env", "ETCD_QUOTA_BACKEND_BYTES=8000000000\nETCD_NAME=old\n");

  await t.step("mistakes and dry runs change nothing", async () => {
    await member(2, [...addM2, "--env-file", folder.file("no", "file")], /folder does not exist/);
    await member(5, ["add", "m1", "--peer-urls", m2.peerUrl], /name "m1" is in use/);
    await member(5, ["add", "m2", "--peer-urls", `${m2.peerUrl},${m1.peerUrl.toUpperCase()}/`], /belongs to m1/);
    await member(5, [...addM2, "--voter"], /--allow-outage/);
    await member(5, ["remove", "m1", "--live", "--force"], /last voter/);
    await member(6, ["promote", "m2"]);
    const dry = await member(0, [
      "join",
      ...addM2.slice(1),
      "--env-file",
      folder.file("dry"),
      "--dry-run",
      "--json",
      "--",
      "false",
    ]);
    assert.deepEqual(dry.json().steps, ["add", "env-file", "start", "promote"]);
    assert.ok(!existsSync(folder.file("dry")));
    assert.equal((await cluster.refresh()).length, 1);
  });

  await t.step("a failed join says what it left, and add prints the variables for it", async () => {
    const { error } = (await member(10, ["join", ...addM2.slice(1), "--json", "--", "sh", "-c", "exit 3"])).json();
    await cluster.refresh();
    assert.deepEqual([error.exitCode, error.memberId], [3, m2.id]);
    assert.match(error.message, new RegExp(`left as a learner.*quorate member remove ${m2.id}`));
    const { stdout } = await member(0, [...addM2, "--env-file", envFile]);
    assert.equal(Deno.readTextFileSync(envFile), `ETCD_QUOTA_BACKEND_BYTES=8000000000\n${stdout.replaceAll('"', "")}`);
    assert.equal((await member(0, [...addM2, "--env-file", envFile, "--json"])).json().changed, false);
  });

  await t.step("the learner that blocks the slot is named", async () => {
    const clears = new RegExp(`has not started.*quorate member remove ${m2.id}`);
    await member(5, ["add", "m3", "--peer-urls", m3.peerUrl, "--dry-run"], clears);
  });

  await t.step("promote waits for a name to appear, and for a learner that is dead", async () => {
    await using promote = spawnQuorate(["member", "promote", "m2", "--json", ...cluster.quorateFlags]);
    await promote.waitForLog(`waiting for ${m2.id} to start`);
    promote.freeze();
    await mustRun("sh", ["-c", 'set -a; . "$0"; exec "$1"', envFile, ...m2.startCommand()]);
    await m2.waitHealthy();
    await m2.kill();
    // By etcd's own measure it is in sync, and promoting it would end the cluster.
    promote.signal("SIGCONT");
    await promote.waitForLog("to start and catch up");
    assert.ok((await cluster.refresh(m1)).find(({ id }) => id === m2.id)!.isLearner);
    await m2.start();
    const result = await promote.exit;
    assert.equal(result.code, 0, result.stderr);
    assert.deepEqual([result.json().changed, result.json().member.learner], [true, false]);
    assert.equal((await member(0, ["join", ...addM2.slice(1), "--json", "--", "false"])).json().changed, false);
  });

  await t.step("a second voter can be added with an outage, and a rerun prints the same without quorum", async () => {
    await member(0, ["remove", "m2", "--live"]);
    await cluster.refresh(m1);
    const add = ["add", "m3", "--peer-urls", m3.peerUrl, "--voter", "--allow-outage"];
    const { stdout } = await member(0, add);
    assert.equal((await member(0, add, /no quorum until m3 starts/)).stdout, stdout);
    await mustRun("sh", ["-c", 'set -a; eval "$0"; exec "$1"', stdout, ...m3.startCommand()]);
    await m3.waitHealthy();
    assert.equal((await cluster.etcdctl(["get", "/quorate/v1/reservation"])).stdout, "");
  });
});

Deno.test("removing and replacing members", async (t) => {
  await using cluster = await startCluster({ size: 3, flags: UNCHECKED });
  const member = memberCommand(cluster);
  const leader = await cluster.leader();
  const [dead, follower] = await cluster.followers();
  const fresh = await cluster.prepareMember();
  const asFresh = ["--name", fresh.name, "--peer-urls", fresh.peerUrl];

  await t.step("a member that is up, or unknown, stays", async () => {
    await member(5, ["remove", dead.name], /is up; give --live/);
    await member(5, ["replace", dead.name, ...asFresh], /is up;.*--force/);
    await member(6, ["remove", "db1"]);
    await member(6, ["replace", "m9", ...asFresh]);
    await member(0, ["remove", "m9", "--if-exists"]);
    const dry = await member(0, ["remove", leader.peerUrl, "--live", "--dry-run", "--json"]);
    assert.deepEqual(dry.json().steps, ["reserve", "drain", "hand-over", "remove"]);
    assert.equal((await cluster.refresh()).length, 3);
  });

  await t.step("an endpoint that stalls once does not end the command", async () => {
    const sockets: Socket[] = [];
    const front = createServer((client) => {
      client.on("error", () => {});
      // An empty SETTINGS frame completes the connection, and nothing follows it.
      if (sockets.push(client) === 1) return client.write(new Uint8Array([0, 0, 0, 4, 0, 0, 0, 0, 0]));
      const upstream = connect(2379, leader.host).on("error", () => {});
      sockets.push(client.pipe(upstream).pipe(client), upstream);
    });
    const port = freePort();
    await once(front.listen(port, "127.0.0.1"), "listening");
    const result = await quorate(["member", "promote", leader.id, "--endpoints", `127.0.0.1:${port}`]);
    for (const socket of sockets) socket.destroy();
    await once(front.close(), "close");
    assert.equal(result.code, 0, result.stderr);
  });

  await t.step("with one of three dead, nothing else may change", async () => {
    await dead.wipe();
    const namesIt = new RegExp(`${dead.id}\\) is down`);
    await Promise.all([
      member(5, ["remove", follower.name, "--live", "--allow-outage"], namesIt),
      member(5, ["replace", follower.name, ...asFresh, "--force"], namesIt),
      member(5, ["add", fresh.name, "--peer-urls", fresh.peerUrl], namesIt),
    ]);
    await member(5, ["replace", dead.name, "--name", follower.name, "--peer-urls", fresh.peerUrl], /is in use/);
    await Promise.all([
      member(5, ["replace", dead.name, "--name", follower.name, "--peer-urls", follower.peerUrl], /a voter already/),
      member(5, ["replace", dead.clientUrl, "--name", "new", "--peer-urls", `http://${dead.host}:9`], /a rerun/),
      member(0, ["add", dead.name, "--peer-urls", dead.peerUrl], /only with its own data folder/),
    ]);
    assert.equal((await cluster.refresh()).length, 3);
  });

  await t.step("its name and URL are reused by hex ID only, and a rerun keeps the replacement", async () => {
    const asItself = ["--name", dead.name, "--peer-urls", dead.peerUrl, "--json", "--", ...dead.startCommand()];
    const oldId = dead.id;
    await member(5, ["replace", dead.name, ...asItself], new RegExp(`name it as ${oldId}`));
    const first = (await member(0, ["replace", oldId, ...asItself])).json();
    assert.deepEqual([first.removed.id, first.steps], [oldId, ["remove", "add", "start", "promote"]]);
    const again = (await member(0, ["replace", oldId, "--force", ...asItself])).json();
    assert.deepEqual([again.changed, again.removed, again.member.id], [false, null, first.member.id]);
  });

  await t.step("the leader hands over first, and may be the only endpoint", async () => {
    const current = await cluster.leader();
    const result = await quorate([
      "member",
      "remove",
      current.id,
      "--live",
      "--json",
      "--endpoints",
      current.clientUrl,
    ]);
    assert.equal(result.code, 0, result.stderr);
    assert.deepEqual(result.json().steps, ["reserve", "drain", "hand-over", "remove"]);
    await until("the removed member to exit", () => !current.running);
    assert.equal((await member(0, ["remove", current.id, "--json"])).json().changed, false);
  });
});
