import assert from "node:assert/strict";
import { planUpdate } from "../../../lib/members/update.ts";
import { holds } from "../../rig/fuzz.ts";
import { FREE, hasQuorum, heldFor, OURS, situationOf, situations } from "../../rig/situations.ts";

/** For the last member. */
function plan(letters, { turn = OURS, version = "3.6.12", url = "https://10.0.1.1:2380", force = false } = {}) {
  const situation = situationOf(letters, { version });
  return planUpdate(situation, turn, situation.members.at(-1), { peerUrls: [url], force });
}

Deno.test("a voter is updated exactly when quorum would survive its loss, or it is the only one", async () => {
  await holds(situations.map((letters) => [...letters].reverse().join("")), (letters) => {
    const safe = hasQuorum(`${letters.slice(0, -1)}d`) || /^[LDN]*.$/.test(letters);
    assert.equal(plan(letters).step, safe ? "update" : "refuse");
    assert.equal(plan(letters, { force: true }).step, "update");
  });
});

Deno.test("an update's other steps and refusals", () => {
  const cases = [
    ["uuu", { turn: FREE }, "reserve"],
    ["uuu", { turn: heldFor(0) }, "wait"],
    ["uuu", { turn: heldFor(0), force: true }, "wait"],
    ["uud", { turn: heldFor(2) }, "update"],
    ["uuu", { turn: { ...FREE, alarm: "NOSPACE" } }, "refuse", /NOSPACE/],
    ["uuu", { turn: { ...FREE, alarm: "NOSPACE" }, force: true }, "update"],
    ["udu", { url: "https://10.0.0.2:2380", turn: heldFor(0) }, "done"],
    ["uuu", { url: "http://10.0.0.2:2380" }, "update"],
    ["uuu", { url: "http://10.0.0.0:2380", force: true }, "refuse", /belongs to m0/],
    ["uuu", { url: "https://10.0.0.1:2379" }, "refuse", /belongs to m1/],
    ["udu", {}, "refuse", /1 of the 2 voters .*m1 \(a1\) is down.*--force/],
  ];
  for (const [letters, options, step, why] of cases) {
    const result = plan(letters, options);
    assert.equal(result.step, step, JSON.stringify([letters, options]));
    if (why) assert.match(result.why, why);
  }
  assert.deepEqual([plan("udu").doubtful, plan("uu").doubtful], [true, false]);
});

Deno.test("a learner is updated only where no member's etcd would promote it, even with --force", () => {
  const step = (letters, version) => plan(letters, { version, force: true, turn: FREE }).step;
  for (const letters of ["uuL", "uuN"]) {
    for (const version of ["3.5.31", "3.6.12", "3.7.0"]) assert.equal(step(letters, version), "update", version);
    for (const version of ["3.4.40", "3.5.30", "3.6.11"]) assert.equal(step(letters, version), "refuse", version);
  }
  for (const letters of ["uudL", "uuD"]) assert.match(plan(letters).why, /gives no version.*member remove/);
});
