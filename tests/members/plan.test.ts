import assert from "node:assert/strict";
import * as fc from "fast-check";
import { planAdd } from "../../lib/members/plan-add.ts";
import { MAX_LAG_MS, planPromote } from "../../lib/members/plan-promote.ts";
import { planRemove } from "../../lib/members/plan-remove.ts";
import type { SeenMember, Situation, Turn } from "../../lib/members/situation.ts";

const RUNS = { seed: 3, numRuns: 4000 };
const FREE: Turn = { state: "free" };
const OURS: Turn = { state: "ours" };

/** Voters: u up, d down, ? answers but not through quorum, n never started. Learners: L running, D down, N unstarted. */
function cluster(letters: string, { version = "3.5.30", leader = letters.indexOf("u"), alarm = "" } = {}): Situation {
  const members = [...letters].map((letter, index): SeenMember => ({
    id: `a${index}`,
    name: "nN".includes(letter) ? "" : `m${index}`,
    peerUrls: [`https://10.0.0.${index}:2380`],
    clientUrls: "nN".includes(letter) ? [] : [`https://10.0.0.${index}:2379`],
    learner: "LDN".includes(letter),
    started: !"nN".includes(letter),
    up: letter === "u",
    status: "u?L".includes(letter)
      ? { version, learner: letter === "L", raftIndex: 100, raftAppliedIndex: 100 }
      : undefined,
  }));
  return { members, leaderId: `a${leader}`, alarms: alarm ? [{ type: alarm }] : [] };
}

/** A show of hands, with no arithmetic shared with the planner. */
function hasQuorum(letters: string): boolean {
  return letters.replace(/[^u]/g, "").length > letters.replace(/[^d?n]/g, "").length;
}

const clusters = fc.tuple(
  fc.array(fc.constantFrom(..."uuuud?n"), { minLength: 1, maxLength: 7 }),
  fc.array(fc.constantFrom(..."LDN"), { maxLength: 2 }),
).map((parts) => parts.flat().join("")).filter((letters) => letters.includes("u"));

const removal = (index: number, flags = {}) => ({
  id: `a${index}`,
  live: false,
  liveRemedy: "give --live",
  force: false,
  ...flags,
});
const addition = (flags = {}) => ({
  name: "new",
  peerUrls: ["https://10.0.1.1:2380"],
  voter: false,
  allowOutage: false,
  force: false,
  ...flags,
});

Deno.test("a removal goes ahead exactly when a naive count finds quorum after it", async () => {
  const voterCounts = new Set();
  await fc.assert(
    fc.property(clusters, fc.nat(), fc.boolean(), fc.boolean(), (letters, pick, live, force) => {
      const index = pick % letters.length;
      const rest = letters.slice(0, index) + letters.slice(index + 1);
      const situation = cluster(letters);
      let turn: Turn = FREE;
      const taken = [];
      while (true) {
        const { step } = planRemove(situation, turn, removal(index, { live, force }));
        taken.push(step);
        assert.ok(taken.length < 5, taken.join());
        if (step === "reserve") turn = OURS;
        else if (step === "hand-over") situation.leaderId = `a${[...letters].findLastIndex((l) => l === "u")}`;
        else break;
      }
      const isLearner = "LDN".includes(letters[index]);
      const isUp = letters[index] === "u";
      const allowed = /[ud?n]/.test(rest) && (live || !isUp) && (force || isLearner || hasQuorum(rest));
      assert.equal(taken.at(-1), allowed ? "remove" : "refuse");
      assert.equal(taken.includes("reserve"), allowed && isUp);
      if (allowed && !force) assert.notEqual(situation.leaderId, `a${index}`);
      voterCounts.add(letters.replace(/[LDN]/g, "").length);
    }),
    RUNS,
  );
  assert.equal(voterCounts.size, 7);
});

Deno.test("an addition goes ahead exactly when a naive count finds quorum with one more silent voter", async () => {
  const versions = fc.constantFrom("3.4.23", "3.5.29", "3.5.30", "3.6.10", "3.6.11", "3.7.0-rc.1");
  await fc.assert(
    fc.property(clusters, versions, fc.boolean(), fc.boolean(), (letters, version, voter, allowOutage) => {
      const { step } = planAdd(cluster(letters, { version }), OURS, addition({ voter, allowOutage }));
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
    assert.equal(planAdd(cluster(letters, { version }), OURS, addition({ maxLearners })).step, step, letters);
  }
});

Deno.test("removals and the reservation", () => {
  const held = (index: number, leased = false): Turn => ({
    state: "taken",
    memberId: `a${index}`,
    leased,
    description: "reserved",
    refusal: "reserved",
  });
  const full = cluster("uuuud", { alarm: "NOSPACE" });
  const barred = cluster("uud");
  barred.members[2].error = { kind: "denied" };
  const advertising = (url: string): Situation => {
    const situation = cluster("uud");
    situation.members[2].clientUrls = [url];
    return situation;
  };
  const cases: [string, Situation, Turn, ReturnType<typeof removal>, string][] = [
    ["the reserved member may be rebooting", cluster("uud"), held(2), removal(2), "refuse refused"],
    ["it goes by force", cluster("uud"), held(2), removal(2, { force: true }), "remove"],
    ["a command's own lease is waited out", cluster("uuu"), held(2, true), removal(2, { live: true }), "wait refused"],
    ["another dead member goes whoever holds it", cluster("uuuud"), held(1), removal(4), "remove"],
    ["a live one waits, even forced", cluster("uuu"), held(1), removal(2, { live: true, force: true }), "wait refused"],
    ["NOSPACE stops a live one", full, FREE, removal(1, { live: true }), "refuse read-only"],
    ["unless forced", full, FREE, removal(1, { live: true, force: true }), "remove"],
    ["NOSPACE does not stop a dead one", full, FREE, removal(4), "remove"],
    ["a leader that only we cannot reach is up", cluster("uud", { leader: 2 }), FREE, removal(2), "refuse refused"],
    ["so may be one that turns us away", barred, FREE, removal(2), "refuse refused"],
    ["and it is then drained like any other", barred, FREE, removal(2, { live: true }), "reserve"],
    ["or one that cannot be dialled", advertising("https://0.0.0.0:2379"), FREE, removal(2), "refuse refused"],
    ["or one whose URL is another's too", advertising("https://10.0.0.0:2379"), FREE, removal(2), "refuse refused"],
    ["an absent member", cluster("u"), FREE, removal(5), "done"],
  ];
  for (const [name, situation, turn, request, expected] of cases) {
    const plan = planRemove(situation, turn, request);
    assert.equal("kind" in plan ? `${plan.step} ${plan.kind}` : plan.step, expected, name);
  }
  assert.equal(planAdd(cluster("uuu"), FREE, addition({ voter: true })).step, "reserve");
  assert.equal(planAdd(cluster("uuu"), held(1), addition({ voter: true })).step, "wait");
  assert.equal(planAdd(cluster("uuu"), held(1), addition()).step, "add");
});

Deno.test("an addition is recognised by all its URLs, and refused when it shares any", () => {
  const situation = cluster("uuN");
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
  const [voter, running, down, unstarted] = cluster("uLDN").members;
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
