// @plan etcd=3.7 since=3.5 seconds=82 cores=0.35
import assert from "node:assert/strict";
import { EtcdClient } from "../../rig/client.ts";
import { type Cluster, startCluster } from "../../rig/cluster.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { quorate } from "../../rig/quorate.ts";
import { slowDisk } from "../../rig/slow-disk.ts";
import { until } from "../../rig/wait.ts";

const CAUSES = ["disk", "network", "leader"];

async function doctor(cluster: Cluster, ...args: string[]) {
  const skip = ["--skip", "versions,restore-tool"];
  const result = await quorate(["doctor", "--json", ...skip, ...cluster.quorateFlags, ...args]);
  const document = result.json();
  const of = (check: string) => document.findings.filter((finding) => finding.check === check);
  return { ...document, code: result.code, text: result.stdout + result.stderr, of };
}

/** Repeats `step` for as long as `work` runs. */
async function whileRepeating<T>(step: () => Promise<unknown>, work: () => Promise<T>): Promise<T> {
  let done = false;
  const repeating = (async () => {
    while (!done) await step();
  })();
  const [result] = await Promise.all([work().finally(() => done = true), repeating]);
  return result;
}

namespaceTest("doctor names the member and the cause", async (t) => {
  // A long election timeout keeps the leader in place while its disk is slow, or the machine busy.
  await using cluster = await startCluster({ flags: ["--election-timeout=3000"], quotaBytes: 200_000_000 });
  // etcd takes many seconds to show a cut between followers, so that one ripens beside the other steps.
  await using apart = await startCluster({ flags: ["--election-timeout=3000"] });
  const parted = await apart.followers();
  await apart.network.cutLink(parted[0], parted[1]);
  const leader = await cluster.leader();
  const [follower, other] = await cluster.followers();

  await t.step("a healthy cluster that is written to has none", async () => {
    const { code, passed, text } = await whileRepeating(
      () => cluster.etcdctl(["put", "/key", "value"]),
      () => doctor(cluster),
    );
    assert.equal(code, 0, text);
    assert.deepEqual(passed.filter((check) => CAUSES.includes(check)), CAUSES);
  });

  for (const [role, member] of [["the leader", leader], ["a follower", follower]] as const) {
    await t.step(`a slow disk on ${role}, with no client writing`, async () => {
      await using tracer = await slowDisk(member, 300);
      const { code, of, text } = await doctor(cluster);
      await tracer.stop();
      assert.deepEqual([code, of("disk").map(({ memberId }) => memberId), of("network")], [3, [member.id], []], text);
      assert.match(of("disk")[0].message, new RegExp(`^the disk of ${member.name} .* is slow: it takes \\S+ to sync`));
      assert.equal(of("disk")[0].remedy.includes("--move-to"), member === leader);
    });
  }

  await t.step("a leader that keeps changing", async () => {
    let moves = 0;
    const churn = () => cluster.moveLeader([other, leader][moves++ % 2]);
    while (moves < 3) await churn();
    const { of, text } = await whileRepeating(churn, () => doctor(cluster, "--skip", "data"));
    assert.equal(of("leader").length, 1, text);
    assert.match(of("leader")[0].message, /^the leader keeps changing: \d+ times .* m\d/);
    assert.ok([leader.id, other.id].includes(of("leader")[0].memberId), text);
    await cluster.moveLeader(leader);
  });

  await t.step("a cut link to the leader, and then a member that is cut off", async () => {
    await cluster.network.cutLink(follower, leader);
    const cut = await doctor(cluster);
    assert.deepEqual(cut.of("network").map(({ memberId }) => memberId), [follower.id], cut.text);
    assert.match(
      cut.of("network")[0].message,
      new RegExp(`^the link between ${follower.name} .* and ${leader.name} .* is cut`),
    );

    await cluster.network.isolate(follower);
    const { of, text } = await doctor(cluster);
    assert.deepEqual(of("network").map(({ memberId }) => memberId), [follower.id], text);
    assert.match(of("network")[0].message, /runs, but is cut off from m\d .* and m\d/);
    assert.match(of("members")[0].remedy, /^it runs, and may be cut off or slow/);
    assert.doesNotMatch(text, /start it again|replace/);
  });

  await t.step("a cut link between followers, which are both up", async () => {
    const { findings, text } = await until("etcd's probes to show it", async () => {
      const result = await doctor(apart);
      return result.code !== 0 && result;
    });
    assert.deepEqual(findings.map(({ check }) => check), ["network"], text);
    for (const { name } of parted) assert.match(findings[0].message, new RegExp(`^the link .*${name} .*is cut`));
  });
});

Deno.test("doctor where the client port serves no metrics", async (t) => {
  await using cluster = await startCluster({ size: 1, grpcOnly: true, quotaBytes: 100_000_000, start: false });
  const [member] = cluster.members;
  const url = `http://${member.host}:2391`;
  await member.start({ flags: [`--listen-metrics-urls=${url}`] });
  await cluster.refresh();

  await t.step("the checks are skipped, and it passes", async () => {
    const { code, skipped, text } = await doctor(cluster, "--quota", "100MB");
    assert.deepEqual([code, skipped.filter((check) => CAUSES.includes(check))], [0, CAUSES], text);
  });

  await t.step("k3s's file says where they are, and they show a database that is filling up", async () => {
    cluster.folder.write("k3s/server/db/etcd/config", `listen-metrics-urls: ${url}\n`);
    using client = new EtcdClient(member.clientUrl);
    // 2 MB a second, however fast the machine is, which fills the quota in 50 s.
    const startedAt = performance.now();
    let writes = 0;
    const write = async (): Promise<void> => {
      await until("the next write to be due", () => performance.now() - startedAt >= 50 * writes, { intervalMs: 10 });
      writes++;
      await client.put("/hot", "x".repeat(100_000));
    };
    // On a busy machine the writer may pause for all of doctor's first look, and then nothing grows.
    const look = async () => {
      const result = await doctor(cluster, "--preset", "k3s", "--preset-dir", cluster.folder.file("k3s"));
      return result.of("quota").length > 0 && result;
    };
    const { passed, of, text } = await whileRepeating(write, () => until("a finding about the quota", look));
    assert.deepEqual(passed.filter((check) => CAUSES.includes(check)), CAUSES, text);
    assert.match(
      of("quota").at(-1)?.message ?? text,
      /^the database of m1 .* grows by .* reaches its quota of 100 MB in/,
    );
  });
});
