import assert from "node:assert/strict";
import { parse } from "yaml";
import { repositoryRoot } from "../../scripts/tools/store.ts";
import { tool } from "../../scripts/tools/tool.ts";
import { startCluster } from "../rig/cluster.ts";
import { mustRun } from "../rig/process.ts";
import { startProxy } from "../rig/proxy.ts";
import { tempFolder } from "../rig/temp.ts";

const RULES = `${repositoryRoot}/docs/alerts.yml`;
const MINUTES = 125;

Deno.test("the example alerts fit a real proxy's metrics", async (t) => {
  const promtool = await tool("promtool");
  await mustRun(promtool, ["check", "rules", "--lint-fatal", RULES]);
  await using cluster = await startCluster({ size: 1 });
  await using proxy = await startProxy(cluster);
  using folder = tempFolder();
  await cluster.members[0].kill();
  await proxy.child.waitFor(
    "the member to be down",
    () => proxy.metric("quorate_proxy_member_state", { state: "down" }),
  );
  await cluster.start();
  await proxy.child.waitFor("the member to be back", () => proxy.metric("quorate_proxy_healthy_members"));
  const scrape = [...`up 1\n${await proxy.metrics()}`.matchAll(/^(\w+)(?:\{(.*)\})? (\S+)$/gm)]
    .filter(([, name]) => !name.endsWith("_bucket"))
    .map(([, name, labels, value]) => ({ series: `${name}{job="quorate",${labels ?? ""}}`, value }));
  const tested = new Set();

  /** Replays the scrape for two hours. Each change is a pattern for series, and their "start+step". */
  const assertFires = (alerts, ...changes) =>
    t.step(alerts.join(", ") || "a healthy proxy raises none", async () => {
      for (const [pattern] of changes) assert.ok(scrape.some(({ series }) => pattern.test(series)), `no ${pattern}`);
      const input_series = scrape.map(({ series, value }) => ({
        series,
        values: `${changes.find(([pattern]) => pattern.test(series))?.[1] ?? `${value}+0`}x${MINUTES}`,
      }));
      const promql_expr_test = [{
        expr: 'group by (alertname) (ALERTS{alertstate="firing"})',
        eval_time: `${MINUTES}m`,
        exp_samples: alerts.map((name) => ({ labels: `{alertname="${name}"}`, value: 1 })),
      }];
      const test = { rule_files: [RULES], tests: [{ interval: "1m", input_series, promql_expr_test }] };
      await mustRun(promtool, ["test", "rules", folder.write("test.yml", JSON.stringify(test))]);
      alerts.forEach((name) => tested.add(name));
    });

  const down = [/member_state.*state="down"/, "1+0"];
  await assertFires([]);
  await assertFires(["QuorateProxyDown"], [/^up\{/, "0+0"]);
  await assertFires(["QuorateNoMemberAnswers"], [/^quorate_proxy_ready/, "0+0"]);
  await assertFires(["QuorateForeignCluster"], [/member_state.*state="stranger"/, "1+0"]);
  await assertFires(["QuorateMemberUnhealthy"], down);
  await assertFires(["QuorateMaintenanceOverdue"], down, [/member_drained/, "1+0"]);
  await assertFires(["QuorateMemberUnusable"], [/member_usable/, "0+0"]);
  await assertFires(["QuorateMemberFlapping"], [/transitions_total.*state="down"/, "0+1"]);
  await assertFires(["QuorateRefusingClients"], [/refused_total/, "0+1"]);
  await assertFires(["QuorateNearConnectionLimit"], [/proxy_clients/, "90+0"], [/max_connections/, "100+0"]);
  assert.deepEqual(tested, new Set(parse(Deno.readTextFileSync(RULES)).groups[0].rules.map(({ alert }) => alert)));
});
