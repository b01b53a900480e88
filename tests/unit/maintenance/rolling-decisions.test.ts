import assert from "node:assert/strict";
import * as fc from "fast-check";
import { planLeaderMove } from "../../../lib/coordination/hand-over.ts";
import { QuorateError } from "../../../lib/core/errors.ts";
import { defragOrder, parsePercent } from "../../../lib/maintenance/defrag-plan.ts";

/** Members "a", "b"…, led by "a". */
function viewOf(...members) {
  const complete = (member, index) => ({
    id: "abcdefgh"[index],
    name: "",
    up: true,
    learner: false,
    client: {},
    ...member,
  });
  return { leaderId: "a", members: members.map(complete) };
}

Deno.test("the successor is a voter that is up and not reserved", () => {
  const at = (raftAppliedIndex) => ({ status: { raftAppliedIndex } });
  const view = viewOf(at(9), at(7), at(8), { ...at(9), up: false }, { ...at(9), up: false, learner: true });
  const reserved = { memberId: "c", memberName: "", holder: "x", reason: "" };
  assert.equal(planLeaderMove(view, { off: "a" }).to.id, "c");
  assert.equal(planLeaderMove(view, { off: "a", prefer: ["b", "d"] }).to.id, "b");
  assert.equal(planLeaderMove(view, { off: "a" }, reserved).to.id, "b");
  assert.equal(planLeaderMove(view, { off: "b" }).to.id, "a");
  for (const [to, message] of [["c", /reserved by x/], ["d", /not up/], ["e", /learner/]]) {
    assert.throws(() => planLeaderMove(view, { to }, reserved), { kind: "refused", message });
  }
});

Deno.test("defrag takes wasteful followers, then silent members, then the leader", () => {
  const using = (dbSizeInUseBytes) => ({ status: { dbSizeBytes: 1000, dbSizeInUseBytes } });
  const view = viewOf(using(100), {}, using(700), using(701), using(1010));
  const order = (pending, percent, bytes) =>
    defragOrder(view, [...pending], { percent, bytes }).map((m) => m.id).join("");
  assert.equal(order("abcde", 0, 0), "cdeba");
  assert.equal(order("abcde", 30, 0), "cba");
  assert.equal(order("abcde", 30, 301), "ba");
  assert.equal(order("ad", 0, 0), "da");
});

Deno.test("a percentage is read with or without its sign, or refused", async () => {
  assert.deepEqual(["30", "30%", " 12.5 % ", "0", "100"].map(parsePercent), [30, 30, 12.5, 0, 100]);
  for (const text of ["", "%", "101", "-1", "1e1", "30MB"]) assert.throws(() => parsePercent(text), { kind: "usage" });
  await fc.assert(
    fc.property(fc.string({ unit: fc.constantFrom(..."0159.% -e") }), (text) => {
      try {
        assert.ok(parsePercent(text) >= 0 && parsePercent(text) <= 100);
      } catch (error) {
        assert.ok(error instanceof QuorateError);
      }
    }),
    { seed: 1, numRuns: 1000 },
  );
});
