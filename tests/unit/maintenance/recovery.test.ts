import assert from "node:assert/strict";
import { Buffer } from "node:buffer";
import type { ClusterView } from "../../../lib/cluster/view.ts";
import { markIsBehind } from "../../../lib/maintenance/compaction.ts";
import { planRecovery } from "../../../lib/maintenance/recovery/lost-quorum.ts";

function survivor(id: string, raftTerm: number, raftIndex: number, learner = false, alarms: object[] = []) {
  const status = {
    version: "3.5.24",
    raftTerm,
    raftIndex,
    raftAppliedIndex: raftIndex,
    header: { revision: 1 },
    alarms,
  };
  return {
    id,
    name: `node ${id}`,
    peerUrls: [`http://${id}:2380`],
    clientUrls: [`http://${id}:2379`],
    learner,
    client: {},
    status,
  };
}

function plan(members: object[], distribution?: "k3s") {
  return planRecovery(
    { quorum: false, kine: false, members } as ClusterView,
    distribution && { name: distribution, dir: "/srv/k3s" },
  );
}

Deno.test("the seed is the voter with the highest term, then index", () => {
  assert.equal(plan([survivor("a", 2, 90), survivor("b", 3, 80), survivor("c", 3, 81)]).seedId, "c");
  const corrupt = survivor("b", 3, 90, false, [{ memberId: "b", type: "CORRUPT" }]);
  const { seedId, warnings } = plan([survivor("a", 3, 99, true), corrupt, survivor("c", 3, 81)]);
  assert.equal(seedId, "c");
  assert.match(warnings.join(), /node a.*learner.*node b.*CORRUPT.*3.5.24 can keep learners/);
  assert.match(plan([survivor("a", 3, 99, true)]).steps.at(-1)!.text, /restore a snapshot/);
});

Deno.test("the steps fit the distribution, and quote names for the shell", () => {
  const commands = (distribution?: "k3s") =>
    plan([survivor("a", 2, 9), survivor("b", 2, 8)], distribution).steps.flatMap((step) => step.commands).join("\n");
  assert.match(
    commands("k3s"),
    /k3s server --cluster-reset --data-dir=\/srv\/k3s --server= .*server: https:\/\/a:6443/s,
  );
  assert.match(commands("k3s"), /cp -a .*commit-log --data-dir \/srv\/k3s\/server\/db\/etcd\n.*--cluster-reset/s);
  assert.match(commands(), /cp -a .*commit-log --data-dir "\$\{DATA:\?\}"\n.*FORCE_NEW_CLUSTER/s);
  assert.match(commands(), /member join 'node b' --peer-urls http:\/\/b:2380/);
});

Deno.test("compact_rev_key is raised or repaired, never lowered", () => {
  const behind = (value: string) =>
    markIsBehind({ current: 100, oldest: 1, mark: { value: Buffer.from(value), modRevision: 2 } }, 50);
  assert.deepEqual(["0", "49", "50", "70", "101", "", "junk"].map(behind), [
    true,
    true,
    false,
    false,
    true,
    true,
    true,
  ]);
});
