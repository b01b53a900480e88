// @plan etcd=3.7 seconds=79 cores=1.3
import assert from "node:assert/strict";
import { runChaos } from "../../../scripts/chaos/run.ts";
import { summarize } from "../../../scripts/chaos/verdict.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { tempFolder } from "../../rig/temp.ts";

namespaceTest("chaos on managed nodes finds a restore that lacks the last write, and nothing else", async () => {
  using artifacts = tempFolder();
  const step = (action, pick) => ({ action, pauseMs: 0, holdMs: 500, pick, preferLeader: false });
  const lanes = [[step("power-cut", 0), step("restart", 1)]];
  const options = { planted: ["early-restore"], artifacts: artifacts.path };
  const outcome = await runChaos({ seed: 1, durationMs: 120_000, tls: true, nodes: 3, lanes }, options);

  const report = summarize([outcome]);
  assert.deepEqual(outcome.violations.map(({ checker }) => checker), ["restore"], report);
  assert.match(outcome.violations[0].message, /lacks .*\/chaos\/end/);
  const { operations, checked } = outcome.counts;
  assert.ok(operations.transaction > 0 && checked["lease renewals"] > 0 && checked["stops and removals"] > 0, report);
});
