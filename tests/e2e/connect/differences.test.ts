// @plan etcd=3.7,3.6,3.5,3.4 seconds=28 cores=0.35
// Where etcd's releases answer differently, quorate's caller must not notice.
import assert from "node:assert/strict";
import { isAtLeast } from "../../../lib/core/etcd-version.ts";
import { EtcdClient } from "../../rig/client.ts";
import { startCluster } from "../../rig/cluster.ts";
import { memberCommand, UNCHECKED } from "../../rig/member-command.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { quorate } from "../../rig/quorate.ts";
import { Hopeless, until } from "../../rig/wait.ts";

namespaceTest("a write that the leader drops while it hands over is sent again", async () => {
  await using cluster = await startCluster({ flags: ["--election-timeout=3000"] });
  const leader = await cluster.leader();
  const [successor, other] = await cluster.followers();
  // A successor that is gone keeps the hand-over open for an election timeout. A follower would not see the drop.
  await successor.kill();
  await cluster.network.drop(`ip daddr ${other.host} tcp dport 2379`);
  const dropped = () => leader.metric("etcd_server_proposals_failed_total");
  const before = await dropped();
  await until("a write to meet a hand-over", async () => {
    const key = crypto.randomUUID();
    const [put] = await Promise.all([
      quorate(["kv", "put", key, "--endpoints", leader.clientUrl], { stdin: "once" }),
      cluster.etcdctl(["move-leader", successor.id, "--command-timeout=1s"], { member: leader, check: false }),
    ]);
    if (put.code !== 0) throw new Hopeless(put.stderr);
    const { version } = (await cluster.etcdctl(["get", key, "-w=json"], { member: leader })).json().kvs[0];
    if (version !== 1) throw new Hopeless(`it was written ${version} times`);
    return await dropped() > before;
  }, { timeoutMs: 90_000 });
});

Deno.test("a list of keys alone still names their leases", async () => {
  await using cluster = await startCluster({ size: 1 });
  using etcd = new EtcdClient(cluster.endpoints);
  using lease = await etcd.holdLease("/event", 600);
  const { keys } = (await quorate(["kv", "list", "/event", "--keys-only", "--json", ...cluster.quorateFlags])).json();
  assert.deepEqual(keys.map(({ lease, value }) => [lease, value]), [[lease.id, undefined]]);
});

Deno.test("as many learners are added as etcd allows, and no more", async () => {
  await using cluster = await startCluster({ size: 1, start: false, flags: UNCHECKED });
  const slots = isAtLeast(cluster.release.version, "3.6") ? 2 : 1;
  if (slots > 1) cluster.members[0].flags.push(`--max-learners=${slots}`);
  await cluster.start();
  const member = memberCommand(cluster);
  const add = async (code, message?) => {
    const newcomer = await cluster.prepareMember();
    if (slots > 1) newcomer.flags.push(`--max-learners=${slots}`);
    const limit = code === 0 ? [] : ["--timeout", "3s"];
    const result = await member(
      code,
      ["add", newcomer.name, "--peer-urls", newcomer.peerUrl, "--json", ...limit],
      message,
    );
    return { newcomer, env: result.json().env };
  };
  for (let count = 0; count < slots; count++) {
    const { newcomer, env } = await add(0);
    if (count === 0) await add(5, /has not started/);
    await newcomer.start({ env });
  }
  await add(5, /takes up a learner slot, and is running/);
  assert.equal((await cluster.refresh()).filter(({ isLearner }) => isLearner).length, slots);
});
