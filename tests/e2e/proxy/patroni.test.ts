// @plan etcd=3.7 seconds=105 cores=0.55
// The configuration and the commands come from the manual.
import assert from "node:assert/strict";
import { generateKeyPairSync } from "node:crypto";
import { dirname } from "node:path";
import { parse } from "yaml";
import { EtcdClient } from "../../rig/client.ts";
import { startCluster } from "../../rig/cluster.ts";
import { FENCED, manualPages } from "../../rig/manual.ts";
import { RETRY_TIMEOUT_SECONDS, sql, startPatroni } from "../../rig/postgres.ts";
import { mustRun } from "../../rig/process.ts";
import { memberInUse, waitAllHealthy } from "../../rig/proxy-view.ts";
import { startProxy } from "../../rig/proxy.ts";
import { quorate, spawnQuorate } from "../../rig/quorate.ts";
import { tempFolder } from "../../rig/temp.ts";
import { until } from "../../rig/wait.ts";

const blocks = [...manualPages().get("docs/guides/patroni.md").matchAll(FENCED)].map((match) => match[3]);
const block = (start) => blocks.find((text) => text.startsWith(start));

for (const authenticated of [false, true]) {
  Deno.test(`Patroni's primary stays the primary, ${authenticated ? "with" : "without"} etcd's authentication`, async (t) => {
    using folder = tempFolder();
    const { privateKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
    const jwtKey = folder.write("jwt.key", privateKey.export({ type: "sec1", format: "pem" }));
    const tokens = block("--auth-token").trim().replace("/etc/etcd/jwt.key", jwtKey);
    await using cluster = await startCluster({ tls: true, flags: authenticated ? [tokens, "--bcrypt-cost=4"] : [] });
    const { ca, cert, key } = await cluster.authority.issue("client-without-name", { commonName: "", usage: "client" });
    const login = authenticated ? ["--user", "quorate", "--password-file", folder.write("quorate", "one\n")] : [];
    if (authenticated) {
      await cluster.enableAuth("root-secret");
      folder.write("patroni", "two\n");
      const { tls, endpoints, release } = cluster;
      const env = { ETCDCTL_ENDPOINTS: endpoints[0], ETCDCTL_CACERT: ca, ETCDCTL_CERT: tls.cert, ETCDCTL_KEY: tls.key };
      const script = block("etcdctl role add").replace(/\/etc\/(\w+)\/password/g, (_, user) => folder.file(user));
      await mustRun("sh", ["-ec", script], { env: { ...env, PATH: `${dirname(release.etcdctl)}:/usr/bin:/bin` } });
    }
    const way = ["--endpoints", cluster.endpoints.join(), "--cacert", ca, "--cert", cert, "--key", key, ...login];
    await using proxy = await startProxy(way);
    await using other = await startProxy(way);
    const etcd3 = ({ address }) => {
      const { username, password: _, ...documented } = parse(block("etcd3:")).etcd3;
      return {
        ...documented,
        hosts: address,
        cacert: ca,
        cert,
        key,
        ...authenticated && { username, password: "two" },
      };
    };
    await using primary = await startPatroni("pg1", etcd3(proxy));
    await using replica = await startPatroni("pg2", etcd3(other));
    using etcd = new EtcdClient(cluster.endpoints, cluster.tls);
    const lock = await etcd.range("/service/demo/leader");
    assert.equal(lock[0].value, "pg1");
    await sql(primary.port, "create table steps (name text)");

    const step = (name, work) =>
      t.step(name, async () => {
        for (const each of [proxy, other]) await waitAllHealthy(each, cluster.members);
        await work();
        await rounds(2);
        assert.deepEqual(await etcd.range("/service/demo/leader"), lock, "the lock was never taken anew");
        assert.doesNotMatch(primary.child.log(), /demot/i);
        await sql(primary.port, `insert into steps values ('${name}')`);
        await until("the replica", () => sql(replica.port, `select name from steps where name = '${name}'`));
      });
    const rounds = (count) => {
      const wanted = primary.roundsAsLeader() + count;
      return primary.child.waitFor(`${count} rounds as the leader`, () => primary.roundsAsLeader() >= wanted, {
        timeoutMs: 60_000,
      });
    };
    // For longer than Patroni would wait, so that only the proxy can have saved it.
    const freeze = async (member) => {
      member.freeze();
      await rounds(RETRY_TIMEOUT_SECONDS + 1).finally(() => member.thaw());
    };

    await step("a frozen member", async () => {
      const member = await memberInUse(proxy, cluster);
      if (member === await cluster.leader()) await cluster.moveLeader((await cluster.followers())[0]);
      await freeze(member);
    });
    await step("a frozen leader", async () => {
      const member = await memberInUse(proxy, cluster);
      await cluster.moveLeader(member);
      await freeze(member);
    });
    await step("a rolling defrag", async () => {
      const result = await quorate(["defrag", "--json", ...cluster.quorateFlags]);
      assert.deepEqual(
        result.json().members?.map(({ result }) => result),
        Array(3).fill("defragmented"),
        result.stderr,
      );
      assert.doesNotMatch(proxy.log(), /credentials are missing|cannot register|cannot follow/);
      assert.deepEqual((await quorate(["doctor", "--json", ...way])).json().warnings, []);
    });
    await step("a rolling restart", async () => {
      for (const member of cluster.members) {
        await using turn = spawnQuorate(["maintenance", "run", member.name, ...cluster.quorateFlags, "--", "true"]);
        await turn.waitForLog("to restart");
        await member.stop();
        await member.start();
        assert.equal((await turn.exit).code, 0, turn.log());
      }
    });
  });
}
