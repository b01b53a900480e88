import assert from "node:assert/strict";
import { verdictLines } from "../../../lib/cli/commands/inspect/verdict.ts";
import { QuorateError } from "../../../lib/core/errors.ts";
import { judgeHealth } from "../../../lib/inspect/health.ts";
import { memberStatuses } from "../../../lib/inspect/status.ts";
import { answers, dead, viewOf } from "../../rig/sightings.ts";

const all = (list: string, said = {}) => [...list.toLowerCase()].map((id) => answers(id, { list, ...said }));
const alarms = [{ memberId: "b", type: "CORRUPT" }];
const noStatus = (kind) => ({ ...answers("c"), status: undefined, statusError: new QuorateError(kind, "why") });

const CASES = [
  ["one voter", all("a"), "healthy", 0, /^$/],
  ["four voters", all("abcd"), "healthy", 1, /^$/],
  ["five voters and a learner", all("abcdeF"), "healthy", 2, /^$/],
  ["a dead learner", [...all("abcD").slice(0, 3), dead("d")], "healthy", 1, /^$/],
  ["one of five down", [...all("abcde").slice(0, 4), dead("e")], "degraded", 1, /^me \(e\): connection refused$/],
  ["a majority that only we cannot reach", [answers("a"), dead("b"), dead("c")], "degraded", 0, /mb.*mc/],
  [
    "another leader",
    [...all("abc").slice(0, 2), answers("c", { leaderId: "b" })],
    "degraded",
    1,
    /^mc.*names mb.*others ma/,
  ],
  [
    "another list",
    [...all("abc").slice(0, 2), answers("c", { list: "abcd" })],
    "degraded",
    1,
    /^mc.*it has a, b, c, d$/,
  ],
  ["a status that hangs", [answers("a"), answers("b"), noStatus("unavailable")], "degraded", 1, /no status: why/],
  ["a status kept for root", [answers("a"), answers("b"), noStatus("denied")], "healthy", 1, /^$/],
  [
    "an alarm outranks a dead member",
    [...all("abc", { alarms }).slice(0, 2), dead("c")],
    "read-only",
    0,
    /^the CORRUPT.*mc/,
  ],
  ["lost quorum outranks an alarm", all("abc", { alarms, up: false }), "no-quorum", 0, /cannot finish/],
  ["nothing answers", [dead("a")], "unreachable", 0, /connection refused/],
];

for (const [name, sightings, state, canLose, problems] of CASES) {
  Deno.test(`health: ${name}`, () => {
    const health = judgeHealth(viewOf(...sightings));
    assert.deepEqual([health.state, health.canLose], [state, canLose]);
    assert.match(health.problems.join("; "), problems);
  });
}

Deno.test("status gives lag and waste, and null for what a member did not say", () => {
  const view = viewOf(answers("a", { dbSizeInUseBytes: 30 }), answers("b", { raftAppliedIndex: 4 }), dead("c"));
  const rows = memberStatuses(view, undefined).map(({ role, lag, wastedBytes }) => [role, lag, wastedBytes]);
  assert.deepEqual(rows, [["leader", 0, 70], ["follower", 5, 0], ["voter", null, null]]);
});

Deno.test("a quorum that this node sees only a minority of is explained", () => {
  const view = viewOf(answers("a"), dead("b"), dead("c"));
  const [line] = verdictLines(judgeHealth(view), view, { paint: (_, text) => text });
  assert.match(line, /^degraded: .* 1 of 3 voters up, yet has quorum/);
});
