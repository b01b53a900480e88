// @plan etcd=3.7 seconds=27 cores=0.35
import assert from "node:assert/strict";
import { parse } from "yaml";
import { formatReadings } from "../../../lib/workflows/metrics-text.ts";
import { clientReadings } from "../../../lib/inspect/issued-clients.ts";
import { backupReportReadings } from "../../../lib/node/backups/report.ts";
import { repositoryRoot } from "../../../scripts/tools/store.ts";
import { tool } from "../../../scripts/tools/tool.ts";
import { startCluster } from "../../rig/cluster.ts";
import { mustRun } from "../../rig/process.ts";
import { startProxy } from "../../rig/proxy.ts";
import { quorate } from "../../rig/quorate.ts";
import { tempFolder } from "../../rig/temp.ts";

const RULES = `${repositoryRoot}/docs/alerts.yml`;
const MINUTES = 125;
const DAY_AND_MORE = 27 * 60;

Deno.test("the example alerts fit the metrics of a real proxy and cluster", async (t) => {
  const promtool = await tool("promtool");
  await mustRun(promtool, ["check", "rules", "--lint-fatal", RULES]);
  await using cluster = await startCluster({ size: 1, tls: true });
  await using proxy = await startProxy(cluster);
  using folder = tempFolder();
  await cluster.members[0].kill();
  await proxy.child.waitFor(
    "the member to be down",
    () => proxy.metric("quorate_proxy_member_state", { state: "down" }),
  );
  await cluster.start();
  await proxy.child.waitFor("the member to be back", () => proxy.metric("quorate_proxy_healthy_members"));
  await quorate(["snapshot", "save", folder.file("backups"), ...cluster.quorateFlags]);
  const { stdout: figures } = await quorate(["metrics", ...cluster.quorateFlags]);
  // node/journal.test.ts and clients/timer.test.ts see a real node give these.
  const ofNode = await formatReadings([
    ...backupReportReadings({ problems: [], journalLagMs: 1000 }),
    ...clientReadings([{ name: "app", node: "cp1", folder: "/etc/app", untilMs: 365 * 86_400_000, flags: [] }], 0),
  ]);
  const scrape = [...`up 1\n${await proxy.metrics()}\n${figures}\n${ofNode}`.matchAll(/^(\w+)(?:\{(.*)\})? (\S+)$/gm)]
    .filter(([, name]) => !name.endsWith("_bucket"))
    .map(([, name, labels, value]) => ({ series: `${name}{job="quorate",${labels ?? ""}}`, value }));
  const tested = new Set();

  /** Replays the scrape for two hours from 1970, or a day for the backups. Each change is a pattern for series, and their "start+step". */
  const assertFires = (alerts, ...changes) =>
    t.step(alerts.join(", ") || "a healthy proxy raises none", async () => {
      for (const [pattern] of changes) assert.ok(scrape.some(({ series }) => pattern.test(series)), `no ${pattern}`);
      const minutes = alerts.some((name) => /BackupOld|NoBackup/.test(name)) ? DAY_AND_MORE : MINUTES;
      const input_series = scrape.map(({ series, value }) => ({
        series,
        values: `${changes.find(([pattern]) => pattern.test(series))?.[1] ?? `${value}+0`}x${minutes}`,
      }));
      const promql_expr_test = [{
        expr: 'group by (alertname) (ALERTS{alertstate="firing"})',
        eval_time: `${minutes}m`,
        exp_samples: alerts.map((name) => ({ labels: `{alertname="${name}"}`, value: 1 })),
      }];
      const test = {
        rule_files: [RULES],
        evaluation_interval: "5m",
        tests: [{ interval: "1m", input_series, promql_expr_test }],
      };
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
  await assertFires(["QuorateMemberFlapping"], [/member_failures_total/, "0+1"]);
  await assertFires(["QuorateRefusingClients"], [/refused_total/, "0+1"]);
  await assertFires(["QuorateNearConnectionLimit"], [/proxy_clients/, "90+0"], [/max_connections/, "100+0"]);
  await assertFires(["QuorateNoQuorum"], [/cluster_state.*"no-quorum"/, "1+0"]);
  await assertFires(["QuorateNoVoterToSpare"], [/cluster_voters/, "3+0"]);
  await assertFires(["QuorateAlarm"], [/cluster_alarm.*NOSPACE/, "1+0"]);
  await assertFires(["QuorateNearQuota"], [/db_size_bytes/, "2000000000+0"]);
  await assertFires(["QuorateFillingUp"], [/db_in_use_bytes/, "0+10000000"]);
  await assertFires(["QuorateCertificateExpiring"], [/certificate_expiry.*our client/, "86400+0"]);
  await assertFires(["QuorateClientNotRenewed"], [/client_renewal_failing/, "1+0"]);
  await assertFires(["QuorateBackupOld"], [/backup_newest/, "0+0"]);
  await assertFires(["QuorateNoBackup"], [/backup_snapshots/, "0+0"]);
  await assertFires(["QuorateBackupsUnseen"], [/catalog_readable/, "0+0"]);
  await assertFires(["QuorateNodeBackupsFailing"], [/node_backups_failing/, "1+0"]);
  await assertFires(["QuorateJournalBehind"], [/journal_lag/, "0+60"]);
  await assertFires(["QuorateDiskShort"], [/disk_free_bytes/, "500000000+0"]);
  assert.deepEqual(tested, new Set(parse(Deno.readTextFileSync(RULES)).groups[0].rules.map(({ alert }) => alert)));
});
