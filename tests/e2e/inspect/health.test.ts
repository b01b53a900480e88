// @plan etcd=3.7,3.4 seconds=42 cores=0.4
import assert from "node:assert/strict";
import { type Cluster, startCluster } from "../../rig/cluster.ts";
import { EtcdClient } from "../../rig/client.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import type { Result } from "../../rig/process.ts";
import { quorate, spawnQuorate } from "../../rig/quorate.ts";
import { until } from "../../rig/wait.ts";

function on(cluster: Cluster, ...args: string[]): Promise<Result> {
  return quorate([...args, ...cluster.quorateFlags]);
}

function json(result: Result, code: number) {
  assert.equal(result.code, code, result.stdout + result.stderr);
  return result.json();
}

function byName(document, name: string) {
  return document.members.find((member) => member.name === name);
}

Deno.test("looking at a cluster as it fails and recovers", async (t) => {
  await using cluster = await startCluster({ size: 3, flags: ["--strict-reconfig-check=false"] });
  const leader = await cluster.leader();
  const [follower, other] = await cluster.followers();
  const voterUrls = cluster.endpoints.toSorted();

  await t.step("healthy, found through one endpoint", async () => {
    const health = json(await quorate(["health", "--json", "--endpoints", follower.clientUrl]), 0);
    assert.deepEqual([health.state, health.canLose, health.clusterId], ["healthy", 1, cluster.id]);
    assert.deepEqual([byName(health, leader.name).role, byName(health, other.name).role], ["leader", "follower"]);
    const text = await on(cluster, "health", "--key-prefix", "registry/");
    assert.match(
      text.stdout,
      /^healthy: .* 3 of 3 voters up, and can lose 1\nthe health key \/registry\/health is readable/,
    );
    assert.equal(json(await on(cluster, "wait", "--json"), 0).for, "healthy");
  });

  await t.step("status agrees with etcdctl", async () => {
    const status = json(await on(cluster, "status", "--json"), 0);
    const [{ Status }] = (await cluster.etcdctl(["endpoint", "status", "-w", "json"], { member: other })).json();
    const row = byName(status, other.name);
    assert.deepEqual([status.leaderId, status.localView, status.proxies], [leader.id, false, []]);
    assert.deepEqual(
      [row.id, row.version, row.revision, row.dbSizeBytes, row.lag],
      [other.id, Status.version, Status.header.revision, Status.dbSize, 0],
    );
  });

  await t.step("status shows marks and proxies, and their text cannot move the cursor", async () => {
    const reservation = { version: 1, clusterId: cluster.id, memberId: other.id, holder: "ops\x1b[2J", drain: true };
    await cluster.etcdctl(["put", "/quorate/v1/reservation", JSON.stringify(reservation)]);
    await cluster.etcdctl(["put", "/quorate/v1/proxies/a", '{"version":1,"host":"n1","pid":7,"listens":["[::1]:1"]}']);
    const { stdout } = await on(cluster, "status");
    assert.match(stdout, new RegExp(`^${other.name} .* reserved,drained$`, "m"));
    assert.match(stdout, /reserved by ops\\x1b\[2J/);
    assert.match(stdout, /^n1 +7 +\[::1\]:1/m);
    await cluster.etcdctl(["del", "--prefix", "/quorate/"]);
  });

  await t.step("member id takes a name or a URL", async () => {
    assert.equal((await on(cluster, "member", "id", other.name)).stdout, `${other.id}\n`);
    assert.equal(json(await on(cluster, "member", "id", `${leader.peerUrl}/`, "--json"), 0).id, leader.id);
    assert.equal(json(await on(cluster, "member", "id", "nobody", "--json"), 6).error.kind, "not-found");
  });

  await t.step("a learner, started or not, leaves the cluster healthy and is no endpoint", async () => {
    await using waiting = spawnQuorate(["wait", "--member", "late", "--json", ...cluster.quorateFlags]);
    const learner = await cluster.addMember({ name: "late", learner: true, start: false });
    assert.equal(byName(json(await on(cluster, "health", "--json"), 0), "").reason, "it has not started");
    assert.ok(waiting.running);
    await until("the learner to start", () => learner.running || learner.start().then(() => true));
    assert.equal(json(await waiting.exit, 0).memberId, learner.id);
    const health = json(await on(cluster, "health", "--json"), 0);
    assert.deepEqual([health.canLose, byName(health, "late").role, byName(health, "late").healthy], [
      1,
      "learner",
      true,
    ]);
    assert.deepEqual((await on(cluster, "endpoints")).stdout.trim().split(",").sort(), voterUrls);
    const alone = await quorate(["member", "list", "--endpoints", learner.clientUrl]);
    assert.match(alone.stderr, /is a learner, which cannot name the members/);
    await cluster.removeMember(learner);
  });

  await t.step("an alarm is read-only", async () => {
    using client = new EtcdClient(leader.clientUrl);
    await client.setAlarm(other.id, "NOSPACE");
    const health = json(await on(cluster, "health", "--json", "--key-prefix", "/registry"), 9);
    assert.deepEqual([health.state, health.canLose, health.healthKey.readable], ["read-only", 1, true]);
    assert.deepEqual(byName(json(await on(cluster, "status", "--json"), 9), other.name).alarms, ["NOSPACE"]);
    await client.setAlarm(other.id, "NOSPACE", false);
  });

  await t.step("an endpoint of another cluster is noticed, even listed first", async () => {
    await using stranger = await startCluster({ size: 1 });
    const alone = json(await on(stranger, "health", "--json"), 0);
    assert.deepEqual([alone.state, alone.canLose], ["healthy", 0]);
    const health = json(await on(cluster, "health", "--json", ...stranger.quorateFlags), 3);
    assert.equal(health.clusterId, cluster.id);
    assert.deepEqual(health.problems, [`${stranger.endpoints[0]} belongs to another cluster, ${stranger.id}`]);
    assert.equal((await on(stranger, "wait", "--cluster-id", cluster.id)).code, 5);
  });

  await t.step("a frozen member is degraded, and only delays who waits for it", async () => {
    await cluster.moveLeader(leader);
    follower.freeze();
    const [health, quorum, member, late] = await Promise.all([
      on(cluster, "health", "--json"),
      on(cluster, "wait", "--for", "quorum"),
      on(cluster, "wait", "--member", other.name),
      on(cluster, "wait", "--timeout", "3s"),
    ]);
    assert.deepEqual([json(health, 3).state, health.json().canLose], ["degraded", 0]);
    assert.match(byName(health.json(), follower.name).reason, /no answer within/);
    assert.deepEqual([quorum.code, quorum.stdout, member.code, late.code], [0, "", 0, 4]);
    assert.match(late.stderr, new RegExp(`gave up after 3s .*degraded: .*${follower.name} \\(${follower.id}\\)`));
  });

  await t.step("without quorum, lists are labelled as local views", async () => {
    await other.kill();
    const [health, status, list, endpoints] = await Promise.all(
      [["health"], ["status"], ["member", "list"], ["endpoints"]].map((words) => on(cluster, ...words, "--json")),
    );
    assert.deepEqual([json(health, 4).state, health.json().canLose], ["no-quorum", 0]);
    assert.deepEqual([json(status, 4).localView, byName(status.json(), other.name).version], [true, null]);
    assert.equal(byName(status.json(), leader.name).version, cluster.release.version);
    assert.deepEqual([json(list, 0).localView, list.json().members.length], [true, 3]);
    assert.match(list.stderr, /local view/);
    assert.deepEqual(json(endpoints, 0).endpoints.sort(), voterUrls);
  });

  await t.step("an unreachable cluster is reported by health, and waited for by wait", async () => {
    await Promise.all([leader.kill(), follower.kill()]);
    await using waiting = spawnQuorate(["wait", ...cluster.quorateFlags]);
    for (const command of ["health", "status"]) {
      const document = json(await on(cluster, command, "--json"), 4);
      assert.deepEqual([document.state, document.members], ["unreachable", []]);
      assert.match(document.problems[0], /connection refused/);
    }
    assert.ok(waiting.running);
    await cluster.start();
    assert.equal((await waiting.exit).code, 0, waiting.log());
  });

  await t.step("a member forced into a cluster of its own is a split, though the IDs are equal", async () => {
    await follower.kill();
    // Where the others can reach it, it tells them that they were removed, and they stop.
    const env = { ETCD_LISTEN_PEER_URLS: `http://${follower.host}:2390` };
    await follower.start({ flags: ["--force-new-cluster"], env });
    await cluster.waitHealthy();
    const health = json(await on(cluster, "health", "--json"), 3);
    assert.equal(byName(health, follower.name).healthy, false);
    assert.match(health.problems.join(), /split in two/);
    assert.match(json(await on(cluster, "compact", "--keep", "1", "--json"), 5).error.message, /split in two/);
  });
});

Deno.test("looking with etcd's authentication on", async () => {
  await using cluster = await startCluster({ size: 1, flags: ["--bcrypt-cost=4"] });
  await cluster.etcdctl(["user", "add", "watcher:secret"]);
  await cluster.enableAuth("root-secret");
  const as = (
    user: string,
    password: string,
  ) => ["--json", "--user", user, "--password-file", cluster.folder.write(password, password)];
  assert.equal(json(await on(cluster, "health", ...as("watcher", "secret")), 0).state, "healthy");
  const key = json(await on(cluster, "health", "--key-prefix", "/registry", ...as("watcher", "secret")), 7);
  assert.match(key.error.message, /health key "\/registry\/health".*permission denied/);
  for (const command of ["health", "wait"]) {
    assert.equal(json(await on(cluster, command, ...as("watcher", "wrong")), 7).error.kind, "denied");
  }

  using client = new EtcdClient(cluster.endpoints[0], undefined, { user: "root", password: "root-secret" });
  await client.setAlarm("1", "NOSPACE");
  assert.match(json(await on(cluster, "health", ...as("watcher", "secret")), 9).problems[0], /NOSPACE/);

  // A voter that never starts takes quorum away, and with it every login.
  await cluster.addMember({ start: false });
  const root = as("root", "root-secret");
  const [health, other] = await Promise.all([
    on(cluster, "health", ...root),
    on(cluster, "health", "--cluster-id", "abc", ...root),
  ]);
  assert.deepEqual([json(health, 4).state, health.json().clusterId], ["no-quorum", cluster.id]);
  assert.match(json(other, 5).error.message, new RegExp(`belongs to cluster ${cluster.id}`));
});

namespaceTest("two followers that cannot reach each other leave no voter to spare", async () => {
  await using cluster = await startCluster({ size: 3 });
  const [a, b] = await cluster.followers();
  await cluster.network.cutLink(a, b);
  for (const member of [a, b]) await member.kill().then(() => member.start());
  for (const command of ["health", "status"]) {
    const { canLose, problems } = json(await on(cluster, command, "--json"), 3);
    assert.equal(canLose, 0);
    assert.match(problems.join(), /cannot reach each other/);
  }
  assert.match((await on(cluster, "metrics")).stdout, /^quorate_cluster_can_lose 0$/m);
  await cluster.network.heal();
  await until("the link to be back", async () => (await on(cluster, "health", "--json")).json().canLose === 1);
});
