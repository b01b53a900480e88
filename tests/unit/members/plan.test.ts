import assert from "node:assert/strict";
import * as fc from "fast-check";
import type { SeenMember } from "../../../lib/coordination/situation.ts";
import { planAdd } from "../../../lib/members/plan-add.ts";
import { MAX_LAG_MS, planPromote } from "../../../lib/members/plan-promote.ts";
import { FREE, hasQuorum, heldFor, OURS, situationOf, situations } from "../../rig/situations.ts";

const RUNS = { seed: 3, numRuns: 4000 };

const addition = (flags = {}) => ({
  name: "new",
  peerUrls: ["https://10.0.1.1:2380"],
  voter: false,
  allowOutage: false,
  force: false,
  ...flags,
});

Deno.test("an addition goes ahead exactly when a naive count finds quorum with one more silent voter", async () => {
  const versions = fc.constantFrom("3.4.23", "3.5.29", "3.5.30", "3.6.10", "3.6.11", "3.7.0-rc.1");
  await fc.assert(
    fc.property(situations, versions, fc.boolean(), fc.boolean(), (letters, version, voter, allowOutage) => {
      const { step } = planAdd(situationOf(letters, { version }), OURS, addition({ voter, allowOutage }));
      if (/[LDN]/.test(letters)) return assert.equal(step, "wait");
      const lenient = ["3.5.30", "3.6.11", "3.7.0-rc.1"].includes(version);
      const allowed = letters === "u"
        ? !voter || allowOutage
        : hasQuorum(`${letters}n`) && (lenient || !/[d?n]/.test(letters));
      assert.equal(step, allowed ? "add" : "refuse");
    }),
    RUNS,
  );
});

Deno.test("beside a learner that has started, another is added only where etcd may allow it", () => {
  const cases: [string, string, number | undefined, string][] = [
    ["uuuL", "3.6.11", Infinity, "add"],
    ["uuuLD", "3.7.0", Infinity, "add"],
    ["uuuLL", "3.7.0", 2, "wait"],
    ["uuuL", "3.7.0", undefined, "wait"],
    ["uuuL", "3.5.30", Infinity, "wait"],
    ["uuuLN", "3.7.0", Infinity, "wait"],
    ["uudL", "3.7.0", Infinity, "refuse"],
  ];
  for (const [letters, version, maxLearners, step] of cases) {
    assert.equal(planAdd(situationOf(letters, { version }), OURS, addition({ maxLearners })).step, step, letters);
  }
});

Deno.test("only a voter's addition takes the reservation", () => {
  assert.equal(planAdd(situationOf("uuu"), FREE, addition({ voter: true })).step, "reserve");
  assert.equal(planAdd(situationOf("uuu"), heldFor(1), addition({ voter: true })).step, "wait");
  assert.equal(planAdd(situationOf("uuu"), heldFor(1), addition()).step, "add");
});

Deno.test("an addition is recognised by all its URLs, and refused when it shares any", () => {
  const situation = situationOf("uuN");
  situation.members[1].peerUrls.push("https://[2001:db8::1]:2380", "https://Node1.example:2380/");
  const cases: [string, string[], string][] = [
    ["any", ["https://10.0.0.2:2380"], "done"],
    ["m0", ["https://10.0.0.0:2380"], "done"],
    ["m1", ["https://node1.example:2380", "https://10.0.0.1:2380", "https://[2001:db8:0::1]:2380"], "done"],
    ["m1", ["https://10.0.0.1:2380"], "refuse"],
    ["new", ["https://node1.example:2380"], "refuse"],
    ["new", ["http://10.0.0.0:2380"], "refuse"],
    ["new", ["https://10.0.0.0:2379"], "refuse"],
    ["new", ["https://10.0.0.2:2380", "https://10.0.0.9:2380"], "refuse"],
    ["m0", ["https://10.0.0.2:2380"], "refuse"],
    ["a1", ["https://10.0.0.9:2380"], "refuse"],
    ["new", ["https://10.0.0.0:2381"], "wait"],
  ];
  for (const [name, peerUrls, step] of cases) {
    assert.equal(planAdd(situation, FREE, addition({ name, peerUrls })).step, step, `${name} ${peerUrls}`);
  }
});

Deno.test("a learner is promoted only once it has applied a fresh entry", () => {
  const [voter, running, down, unstarted] = situationOf("uLDN").members;
  const cases: [SeenMember, [number, number] | undefined, boolean, string][] = [
    [voter, undefined, false, "done"],
    [unstarted, [1, 0], true, "wait"],
    [down, [1, 0], false, "wait"],
    [down, undefined, true, "promote"],
    [running, undefined, false, "mark"],
    [running, [100, 10], false, "promote"],
    [running, [101, 10], false, "wait"],
    [running, [100, MAX_LAG_MS + 1], false, "mark"],
    [running, [101, MAX_LAG_MS + 1], false, "mark"],
  ];
  for (const [member, mark, force, step] of cases) {
    const plan = planPromote(member, mark && { index: mark[0], ageMs: mark[1] }, force);
    assert.equal(plan.step, step, `${member.id} ${mark}`);
  }
});
