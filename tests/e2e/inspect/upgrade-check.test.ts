// @plan etcd=3.7 seconds=15 cores=0.35
import assert from "node:assert/strict";
import { isAtLeast } from "../../../lib/core/etcd-version.ts";
import { etcdRelease } from "../../../scripts/tools/etcd.ts";
import { tool } from "../../../scripts/tools/tool.ts";
import { startCluster } from "../../rig/cluster.ts";
import { quorate } from "../../rig/quorate.ts";
import { until } from "../../rig/wait.ts";

/** There must be exactly one finding for each pattern. */
async function assertObstacles(cluster, target, ...patterns) {
  const result = await quorate(["doctor", "--json", "--upgrade-to", target, ...cluster.quorateFlags]);
  const { findings, passed, warnings } = result.json();
  assert.deepEqual([result.code, findings?.length], [patterns.length > 0 ? 3 : 0, patterns.length], result.stdout);
  patterns.forEach((pattern, index) => assert.match(findings[index].message, pattern));
  assert.deepEqual(passed, patterns.length > 0 ? ["members"] : ["members", "upgrade"]);
  return warnings.join("\n");
}

async function restart(member, options = {}, release = member.release) {
  await member.stop();
  member.release = release;
  await member.start(options);
}

Deno.test("doctor --upgrade-to, on the way from 3.4 to 3.7", async (t) => {
  await using cluster = await startCluster({ size: 1, release: await etcdRelease("3.4") });
  const [member] = cluster.members;
  const upgrade = async (release, series) => {
    await restart(member, {}, release);
    await until(
      `the cluster to be ${series}`,
      async () => (await member.get("/version")).includes(`cluster":"${series}`),
    );
  };

  await t.step("a minor version cannot be skipped", async () => {
    await assertObstacles(cluster, "3.6", /3\.4 cannot go to 3\.6 without 3\.5/);
    await assertObstacles(cluster, "3.5");
  });

  await t.step("a downgrade, and too old a patch release", async () => {
    const debian = await etcdRelease("3.5");
    await upgrade(debian, "3.5");
    await assertObstacles(cluster, "3.4.40", /3\.4 is a downgrade/);
    // Debian's release is old enough for this today, and will not stay so.
    await assertObstacles(cluster, "3.6", ...isAtLeast(debian.version, "3.5.32") ? [] : [/needs 3\.5\.32 or later/]);
    await upgrade({ ...debian, etcd: await tool("upgradable-etcd") }, "3.5");
    await assertObstacles(cluster, "3.6");
  });

  await t.step("the v2 API, and its keys", async () => {
    const v2 = async (method) => {
      const response = await fetch(`${member.clientUrl}/v2/keys/old?value=1`, { method });
      assert.ok(response.ok, await response.text());
    };
    await restart(member, { flags: ["--enable-v2"] });
    await v2("PUT");
    await assertObstacles(cluster, "3.6", /has --enable-v2, which 3\.6 refuses/, /holds keys of the v2 API/);
    await v2("DELETE");
    await assertObstacles(cluster, "3.6", /--enable-v2/);
  });

  await t.step("the warning's remedy gets the v2 requests out of the log, so that 3.6 starts", async () => {
    await restart(member);
    const [, flag] = /crashes on a v2 request.* with (--\S+)/.exec(await assertObstacles(cluster, "3.6"));
    await restart(member, { flags: [flag] });
    await upgrade(await etcdRelease("3.6"), "3.6");
  });

  await t.step("a flag that is gone, though only a variable sets it", async () => {
    await assertObstacles(cluster, "3.7");
    await restart(member, { env: { ETCD_EXPERIMENTAL_WARNING_APPLY_DURATION: "1s" } });
    await assertObstacles(cluster, "3.7", /has --experimental-warning-apply-duration, which 3\.7 refuses/);
  });
});
