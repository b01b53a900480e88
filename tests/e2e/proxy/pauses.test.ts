// @plan etcd=3.7,3.4 seconds=25 cores=0.3
import assert from "node:assert/strict";
import { EtcdClient } from "../../rig/client.ts";
import { startCluster } from "../../rig/cluster.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { waitAllHealthy } from "../../rig/proxy-view.ts";
import { startProxy } from "../../rig/proxy.ts";
import { Hopeless, until } from "../../rig/wait.ts";

/** A pause that a busy machine has stretched beyond this proves nothing, and is made again. */
const SHORT_MS = 500;

namespaceTest("where HTTP/2 can be read, a silent member or leader costs clients little", async (t) => {
  await using cluster = await startCluster({ size: 3, tls: true, noFsync: true });
  /** Each fault gets a proxy of its own, since one that has seen several keeps a member on probation for 30 s. */
  const onFollower = async (work) => {
    await using proxy = await startProxy(cluster, [], { plain: true });
    using client = new EtcdClient(proxy.plainUrl);
    const member = await until("a follower to be in use", async () => {
      await waitAllHealthy(proxy, cluster.members);
      const { memberId, leaderId } = await client.status();
      if (memberId !== leaderId) return cluster.members.find(({ id }) => id === memberId);
      await cluster.moveLeader(cluster.members.find(({ id }) => id !== memberId));
    });
    return await work({ proxy, client, member });
  };

  await t.step("a short pause moves the watch, and the write in flight is made once", async () => {
    let tries = 0;
    const pause = async ({ client, member }) => {
      const key = `/try/${tries++}/`;
      const watch = await client.watch(key);
      member.freeze();
      const frozenAt = performance.now();
      const write = client.put(`${key}in-flight`, "value").then(() => "made", ({ message }) => message);
      await until("the watch to be moved", () => watch.interrupted, { intervalMs: 2 }).finally(() => member.thaw());
      const pausedMs = performance.now() - frozenAt;
      const outcome = await write;
      if (pausedMs >= SHORT_MS) return false;
      // A failure from here on must fail the step, and not earn another try.
      await client.put(`${key}after`, "value")
        .then(() => until("both events", () => watch.events.at(-1)?.key === `${key}after`))
        .catch((error) => Promise.reject(new Hopeless(error.message)));
      return { outcome, key, events: watch.events.map((event) => event.key) };
    };
    const { outcome, key, events } = await until("a short pause", () => onFollower(pause), { timeoutMs: 180_000 });
    assert.equal(outcome, "made");
    assert.deepEqual(events, [`${key}in-flight`, `${key}after`]);
  });

  await t.step("a pause that lasts ends the write in flight", () =>
    onFollower(async ({ client, member }) => {
      member.freeze();
      await assert.rejects(client.put("key", "value", 60_000), /Unavailable/).finally(() => member.thaw());
    }));

  await t.step(
    "a renewal that a follower has passed to a silent leader is asked again",
    () =>
      onFollower(async ({ proxy, client }) => {
        const leader = await cluster.leader();
        const id = await client.ask("grant", { ttl: 60 });
        await cluster.network.blackHole(leader);
        // The first renewal goes out at once, before there can be a new leader.
        using lease = client.keepAlive(id);
        await proxy.child.waitForLog("ended streams whose requests were lost with the old leader");
        await until("a renewal", () => lease.lost || lease.renewals > 0);
        assert.equal(lease.lost, undefined);
        await cluster.network.heal();
      }),
  );
});
