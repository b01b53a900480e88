import assert from "node:assert/strict";
import { emptyHistory } from "../../../scripts/chaos/history.ts";
import { judge } from "../../../scripts/chaos/verdict.ts";

const FIVE = ["a", "b", "c", "d", "e"];
const change = (revision) => ({ revision, key: "k", value: `v${revision}` });
const written = (revision, more) => ({ kind: "write", ...change(revision), start: 0, end: 1, ...more });
const watcher = (revisions, at = 2) => [{ proxy: "p", received: revisions.map((r) => ({ ...change(r), at })) }];
const fault = (target, effect, start, end) => ({ kind: "any", target, effect, start, end });
const down = (targets, start = 0, end = 9000) => targets.map((target) => fault(target, "down", start, end));
const list = (start, voters, learners = []) => ({ start, end: start + 1, voters, learners });
const contact = (start, more) => [{ proxy: "p", start, end: start + 1, clusterId: "ours", memberId: "a", ...more }];
const turn = (memberId, start) => ({ what: "restart", memberId, start, end: start + 2000 });
const step = (kind, memberId = "a") => [{ kind, memberId, command: "any", start: 1000, end: 2000 }];

/** A minute in which the cluster serves throughout, and nothing goes wrong. */
const sound = {
  ...emptyHistory("ours"),
  operations: [2, 3, 4].map((revision) => written(revision)),
  changes: [2, 3, 4].map(change),
  watchers: watcher([2, 3, 4]),
  sightings: [list(0, FIVE)],
  served: Array.from({ length: 60 }, (_, second) => ({ start: second * 1000, end: (second + 1) * 1000 })),
};
const late = { watchers: watcher([2, 3, 4], 7000) };
const lostLease = { lostLeases: [{ proxy: "p", start: 0, end: 10_000 }] };
const removedA = { sightings: [list(0, FIVE), list(1000, FIVE.slice(1))] };

const cases = {
  watches: [
    ["a gap", { watchers: watcher([2, 4]) }, /skipped revision 3/],
    ["a repeat", { watchers: watcher([2, 3, 3, 4]) }, /revision 3 again/],
    ["a repeat at the end", { watchers: watcher([2, 3, 4, 4]) }, /revision 4 again/],
    ["a reordering", { watchers: watcher([2, 4, 3]) }, /revision 4 before 3/],
    ["a watcher that stops", { watchers: watcher([2]) }, /never received revision 3/],
    ["an event from elsewhere", { watchers: watcher([2, 3, 4, 5]) }, /not in etcd's record/],
    ["a lost write", { operations: [written(9)] }, /acknowledged at revision 9/],
    ["an unknown write that was lost", { operations: [written(9, { unknown: true })] }],
    ["a replayed write", { watchers: [], changes: [...sound.changes, { ...change(4), revision: 5 }] }, /2 times/],
    ["a late event", late, /waited from/],
    ["a late event without quorum", { ...late, served: sound.served.slice(3) }],
    ["a late event while its proxy was down", { ...late, faults: [fault("p", "proxy-down", 0, 3000)] }],
    ["a late event on a lossy link", { ...late, faults: [fault("a", "lossy", 0, 3000)] }],
    ["a late event while another proxy was down", { ...late, faults: [fault("q", "proxy-down", 0, 7000)] }, /waited/],
    ["a late event while one member was down", { ...late, faults: down(["a"]) }, /waited/],
  ],
  transactions: [
    ["a first write of a key", { operations: [written(2, { ifRevision: 0 })] }],
    ["a write over the revision that it named", { operations: [written(4, { ifRevision: 3 })] }],
    [
      "a write over a later revision",
      { operations: [written(4, { ifRevision: 2 })] },
      /named revision 2, and replaced 3/,
    ],
    ["a refusal", { operations: [written(9, { ifRevision: 2, unknown: true, refused: true })] }],
    [
      "a refusal that wrote",
      { operations: [written(4, { ifRevision: 3, unknown: true, refused: true })] },
      /yet applied/,
    ],
  ],
  leases: [
    ["a lease lost while the cluster served", lostLease, /no renewal through p/],
    ["a lease lost without quorum", { ...lostLease, served: sound.served.slice(6) }],
    ["a lease lost while its proxy was down", { ...lostLease, faults: [fault("p", "proxy-down", 0, 6000)] }],
  ],
  restore: [
    ["the same keys", { restore: { cluster: ["a", "b"], restored: ["a", "b"] } }],
    ["a missing key", { restore: { cluster: ["a", "b"], restored: ["a"] } }, /lacks b/],
    ["a key too many", { restore: { cluster: ["a"], restored: ["a", "b"] } }, /only the restore has b/],
  ],
  routing: [
    ["a voter", { contacts: contact(9000) }],
    ["a learner", { contacts: contact(0, { learner: true }) }, /a learner/],
    ["a learner's refusal", { contacts: [{ proxy: "p", start: 0, end: 1, learner: true }] }, /a learner/],
    ["another cluster", { contacts: contact(0, { clusterId: "theirs" }) }, /another cluster, theirs/],
    ["a member just removed", { ...removedA, contacts: contact(5000) }],
    ["a member long removed", { ...removedA, contacts: contact(7000) }, /removed by 1.001s/],
    ["a removal that nobody could tell of", { ...removedA, contacts: contact(7000), served: [] }],
    ["a member that joined later", { sightings: [list(0, ["b"]), list(20_000, FIVE)], contacts: contact(19_000) }],
  ],
  quorum: [
    ["two nodes that stop together", { turns: [turn("a", 1000), turn("b", 1020)] }, /of b began at 1.020s/],
    ["two nodes that stop in turn", { turns: [turn("a", 1000), turn("b", 4000)] }],
    ["stopping one of five with one down", { faults: down(["b"]), reductions: step("stop") }],
    ["stopping one of five with two down", { faults: down(["b", "c"]), reductions: step("stop") }, /stop a, one of 5/],
    ["defragmenting one of five with two down", { faults: down(["b", "c"]), reductions: step("defragment") }, /defrag/],
    ["defragmenting one of two", { sightings: [list(0, ["a", "b"])], reductions: step("defragment") }],
    ["defragmenting one of two unasked", {
      sightings: [list(0, ["a", "b"])],
      reductions: step("defragment").map((each) => ({ ...each, unattended: true })),
    }, /one of 2/],
    ["stopping one of two", { sightings: [list(0, ["a", "b"])], reductions: step("stop") }, /stop a, one of 2/],
    ["removing one of five with two down", { faults: down(["b", "c"]), reductions: step("remove") }, /remove a/],
    ["removing one of five with one down and one promised", {
      faults: down(["b"]),
      promises: down(["c"]),
      reductions: step("remove"),
    }, /remove a/],
    ["removing one of the two that are down", { faults: down(["a", "b"]), reductions: step("remove") }],
    ["a fault that began after the check", { faults: down(["b", "c"], 1500), reductions: step("stop") }],
    ["a fault that ended before the check", { faults: down(["b", "c"], 0, 1500), reductions: step("stop") }],
    ["faults that hand over", {
      faults: [...down(["b"]), ...down(["c"], 0, 1500), ...down(["d"], 1400)],
      reductions: step("stop"),
    }, /stop a/],
    ["faults that may leave a member up", {
      faults: [...down(["b"]), fault("c", "partial", 0, 9000)],
      reductions: step("stop"),
    }],
    ["removing one of four with one down", {
      sightings: [list(0, FIVE.slice(0, 4))],
      faults: down(["b"]),
      reductions: step("remove"),
    }],
    ["stopping one of four with one down, though a learner is up", {
      sightings: [list(0, FIVE.slice(0, 4), ["e"])],
      faults: down(["b"]),
      reductions: step("stop"),
    }, /one of 4/],
    ["a promotion that may have come first", {
      sightings: [list(0, FIVE.slice(0, 4), ["e"]), list(2100, FIVE)],
      faults: down(["b"]),
      reductions: step("stop"),
    }],
    ["removing a learner", {
      sightings: [list(0, FIVE, ["f"])],
      faults: down(["b", "c"]),
      reductions: step("remove", "f"),
    }],
  ],
};

for (const [checker, table] of Object.entries(cases)) {
  for (const [name, changes, complaint] of table) {
    Deno.test(`the ${checker} checker ${complaint ? "reports" : "accepts"} ${name}`, () => {
      const { violations } = judge({ ...sound, ...changes });
      assert.deepEqual(violations.map((violation) => violation.checker), complaint ? [checker] : []);
      if (complaint) assert.match(violations[0].message, complaint);
    });
  }
}
