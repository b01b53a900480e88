// @plan etcd=3.7 seconds=66 cores=1.3
import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { PLANTED_BUGS } from "../../../scripts/chaos/planted.ts";
import { closeRecord } from "../../../scripts/chaos/record.ts";
import { runChaos } from "../../../scripts/chaos/run.ts";
import { planSchedule } from "../../../scripts/chaos/schedule.ts";
import { judge, summarize } from "../../../scripts/chaos/verdict.ts";
import { EtcdClient } from "../../rig/client.ts";
import { startCluster } from "../../rig/cluster.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { tempFolder } from "../../rig/temp.ts";

namespaceTest("a short chaos seed finds no violation", async () => {
  const outcome = await runChaos(planSchedule(1, 20_000));
  const report = `${summarize([outcome])}\n${outcome.evidence ?? ""}`;
  assert.deepEqual(outcome.violations, [], report);
  const { faults, operations, commands } = outcome.counts;
  assert.ok(Object.keys(faults).length >= 3 && operations.read > 0 && operations.write > 0, report);
  assert.ok(Object.keys(commands).some((name) => name.startsWith("member ")), report);
});

namespaceTest("the record of the changes is never taken from another cluster", async () => {
  await using cluster = await startCluster({ size: 1 });
  using client = new EtcdClient(cluster.endpoints[0]);
  const history = { clusterId: "1", changes: [], watchers: [] };
  await assert.rejects(closeRecord({ monitor: { client }, history }), new RegExp(`another cluster, ${cluster.id}`));
  assert.deepEqual(history.changes, []);
  history.clusterId = cluster.id;
  await closeRecord({ monitor: { client }, history });
  assert.deepEqual(history.changes.map(({ revision }) => revision), [2, 3]);
});

namespaceTest("each planted bug is found by its checker, and the evidence is kept", async () => {
  using artifacts = tempFolder();
  // One lane, so that what each bug needs happens however slow the machine is.
  const step = (action, holdMs) => ({ action, pauseMs: 0, holdMs, pick: 0, preferLeader: false });
  const lanes = [[step("proxy-kill", 1500), step("squeeze-maintenance", 0), step("impostor", 3000)]];
  const { "early-restore": _, ...bugs } = PLANTED_BUGS;
  const options = { planted: Object.keys(bugs), artifacts: artifacts.path };
  const outcome = await runChaos({ seed: 2, durationMs: 120_000, tls: false, lanes }, options);

  const complained = new Set(outcome.violations.map(({ checker }) => checker));
  assert.deepEqual(Object.values(bugs).filter((checker) => !complained.has(checker)), [], summarize([outcome]));
  assert.ok(outcome.violations.some(({ message }) => /on proxy-1 skipped/.test(message)), summarize([outcome]));
  const saved = (name) => JSON.parse(readFileSync(join(outcome.evidence, name), "utf8"));
  assert.equal(saved("schedule.json").seed, 2);
  assert.deepEqual(judge(saved("history.json")).violations, outcome.violations);
  assert.equal(readdirSync(outcome.evidence).filter((name) => name.endsWith(".log")).length, 8);
});
