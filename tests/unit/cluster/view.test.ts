import assert from "node:assert/strict";
import { limitsWithin } from "../../../lib/cluster/look.ts";
import { assembleView, membersUp, requireList, requireQuorum } from "../../../lib/cluster/view.ts";
import { QuorateError } from "../../../lib/core/errors.ts";
import { answers, dead, viewOf } from "../../rig/sightings.ts";

const cutOff = { up: false };

// The name, the sightings, then: the members, those that are up, the leader, the strangers, the rivals.
const CASES = [
  ["all answer", [answers("a"), answers("b"), answers("c")], "abc abc a - -"],
  ["nothing answers", [dead("a")], "- - - - -"],
  ["a learner is never up", ["a", "b", "d"].map((id) => answers(id, { list: "abD" })), "abd ab a - -"],
  [
    "a list read through quorum beats a cut-off member's, and so does its leader",
    [answers("a", { ...cutOff, list: "abcd", raftTerm: 9 }), ...["b", "c"].map((id) => answers(id, { leaderId: "b" }))],
    "abc bc b - -",
  ],
  [
    "without quorum, the list of the member that has applied most",
    [answers("a", cutOff), answers("b", { ...cutOff, list: "ab", raftAppliedIndex: 10 })],
    "ab - a - -",
  ],
  [
    "a wiped member's new cluster is a stranger, though it is first and has quorum",
    [answers("f", { at: "a", cluster: "c2", list: "f" }), answers("b", cutOff), answers("c", cutOff)],
    "abc - a a -",
  ],
  [
    "a member forced into a cluster of its own is a rival, though it has applied most",
    [answers("a", { list: "a", raftAppliedIndex: 99 }), ...["b", "c"].map((id) => answers(id, { leaderId: "b" }))],
    "abc bc b - a",
  ],
  [
    "a removed member that is not up is no rival",
    [answers("d", { ...cutOff, list: "abcd" }), answers("a")],
    "abc a a - -",
  ],
  ["a member reached twice counts once", [answers("a", { at: "proxy" }), answers("a"), dead("b")], "abc a a - -"],
];

for (const [name, sightings, expected] of CASES) {
  Deno.test(`view: ${name}`, () => {
    for (const order of [sightings, sightings.toReversed()]) {
      const view = viewOf(...order);
      const parts = [
        view.members.map(({ id }) => id),
        view.members.filter(({ up }) => up).map(({ id }) => id),
        [view.leaderId],
        view.strangers.map(({ endpoint }) => endpoint.address.hostname),
        view.rivals?.map(({ address }) => address.hostname) ?? [],
      ];
      assert.equal(parts.map((part) => part.join("") || "-").join(" "), expected);
      assert.equal(view.quorum, parts[1].length > 0);
    }
  });
}

Deno.test("each member that is not up has its reason", () => {
  const list = "abcde";
  const view = viewOf(
    answers("a", { list }),
    dead("b"),
    answers("c", { list, up: false }),
    answers("f", { at: "d", cluster: "c2" }),
  );
  assert.deepEqual(view.members.map(({ problem }) => problem), [
    undefined,
    "connection refused",
    "it answers, but cannot finish a quorum read",
    "http://d:2379 answers as member f of cluster c2",
    "it advertises no client URL that can be dialled",
  ]);
});

Deno.test("a member's own address is preferred to a proxy's", () => {
  const view = viewOf(answers("a", { at: "proxy" }), answers("b", { at: "other" }), answers("b"));
  const up = membersUp(view).map(({ id, direct, client }) => [id, direct, client.endpoint.url]);
  assert.deepEqual(up, [["b", true, "http://b:2379"], ["a", false, "http://proxy:2379"]]);
});

Deno.test("kine's invented member stands for each endpoint, and for no etcd beside it", () => {
  const kine = answers("0", { at: "k1", cluster: "0", list: "0" });
  const view = viewOf(kine, dead("k2"), answers("a"));
  assert.deepEqual(view.members.map(({ clientUrls, up }) => [...clientUrls, up]), [["http://k1:2379", true], [
    "http://k2:2379",
    false,
  ]]);
  assert.ok(view.kine);
});

Deno.test("a view that cannot be used gives the most telling error", () => {
  const denied = { ...dead("b"), error: new QuorateError("denied", "wrong CA") };
  assert.throws(() => requireList(viewOf(dead("a"))), { kind: "unavailable", message: /a:2379: connection refused/ });
  assert.throws(() => requireList(viewOf(dead("a"), denied)), { kind: "denied" });
  assert.throws(() => requireList(assembleView([answers("a")], "c2"), "c2"), {
    kind: "refused",
    message: /c1, not to c2/,
  });
  assert.throws(
    () => requireQuorum(viewOf(answers("a", cutOff), dead("b"))),
    /no quorum .*mb \(b\): connection refused/,
  );
});

Deno.test("a slow connection and a silent member together fit in the deadline", () => {
  for (const remainingMs of [100, 2000, 5000, 60_000]) {
    const { aloneMs, patienceMs } = limitsWithin(remainingMs);
    assert.ok(aloneMs + patienceMs < remainingMs && aloneMs >= patienceMs);
  }
  assert.equal(limitsWithin(Infinity).patienceMs, 1500);
});

Deno.test("a member that names itself but cannot log us in means no quorum, and a learner does not", () => {
  const learner = { ...answers("a", cutOff), list: undefined, status: undefined };
  const voter = { ...learner, identified: true };
  assert.throws(() => requireList(viewOf(voter, dead("b"))), { message: /^cluster c1 has no quorum: .* as member a/ });
  assert.throws(() => requireList(assembleView([voter], "c2"), "c2"), { kind: "refused" });
  assert.throws(() => requireList(viewOf(learner)), { message: /^no etcd member answers/ });
  assert.equal(viewOf(voter, answers("b")).lockedOut, undefined);
});
