// @plan etcd=3.7 since=3.6 seconds=30 cores=1
import assert from "node:assert/strict";
import { runRobustness } from "../../../scripts/chaos/robustness.ts";
import { namespaceTest } from "../../rig/namespace.ts";
import { tempFolder } from "../../rig/temp.ts";

namespaceTest("etcd's own checker passes the proxies, and notices one that leads to another cluster", async () => {
  using artifacts = tempFolder();
  const step = (action) => ({ action, pauseMs: 2000, holdMs: 3000, pick: 0, preferLeader: false });
  const plan = { traffic: "kubernetes", durationMs: 60_000, lanes: [[step("impostor")]], artifacts: artifacts.path };

  const sound = await runRobustness(plan);
  assert.deepEqual(sound.problems, []);
  assert.ok(sound.faults === 1 && sound.successes > 0 && sound.events > 0, JSON.stringify(sound));

  const blind = await runRobustness({ ...plan, planted: ["blind-proxy"] });
  // Where it shows first depends on the timing: in the checker, or in the traffic, which panics on a lost revision.
  assert.match(
    blind.problems.join("\n"),
    /^(assumptions|linearizable|serializable|watches): Failure|^run: exit 2: panic: /im,
  );
});
