import assert from "node:assert/strict";
import { caDigest } from "../../../lib/node/rules/authority.ts";
import { decideRotation } from "../../../lib/node/rules/rotation.ts";
import { decideRound } from "../../../lib/node/rules/round.ts";
import { NEW_NODE } from "../../../lib/node/rules/state.ts";

const member = (n, more) => ({ id: `a${n}`, name: `n${n}`, peerUrls: [`https://10.0.0.${n}:2380`], up: true, ...more });
const OWN = { clusterId: "c1", succeeds: [], generation: 2, opened: true, ca: { cert: "old" } };
const later = (more) => ({ ...OWN, generation: 3, ...more });
const phase = (name) => ({ state: { ...NEW_NODE, phase: { name } } });
const both = (authority) => ({ authority, stored: { authority } });
const SERVING = {
  ...phase("member"),
  ...both(OWN),
  peers: ["10.0.0.1", "10.0.0.2", "10.0.0.3"],
  peerUrl: "https://10.0.0.1:2380",
  memberId: "a1",
  etcd: { version: "3.7.0", trusts: [caDigest("old")] },
  members: [1, 2, 3].map((n) => member(n)),
  others: [],
  settled: true,
};
const ALONE = { members: undefined };
const CLOSED = both({ ...OWN, opened: false });

const clocks = (...aheads) => aheads.map((aheadMs) => ({ said: { aheadMs } }));

Deno.test("each round's actions, what follows them, and what the node says", () => {
  const rows = [
    ["all is well", {}, "publish clear-learners, rest, serving"],
    ["a first round", { settled: false }, "save settle publish clear-learners, rest, serving"],
    [
      "a new address",
      { settled: false, peerUrl: "https://x:2380" },
      "update-peer-url save settle publish clear-learners, rest, serving",
    ],
    ["another member's address", { peerUrl: "https://10.0.0.2:2380" }, ", rest, waiting"],
    ["a learner", { members: [member(1, { learner: true, up: false })] }, "promote, again, "],
    ["promoted, and not up", { ...phase("joining"), members: [member(1, { up: false })] }, "save, rest, waiting"],
    ["removed", { members: [member(2)] }, ", stop, waiting"],
    ["no log yet", { memberId: undefined }, ", rest, waiting"],
    ["outvoted", { state: { ...SERVING.state, unfit: { kind: "outvoted" } } }, ", stop, waiting"],
    ["a CA that the clock refuses", { refusesOwnCa: true }, ", stop, waiting"],
    [
      "the same, where one peer of two has another time",
      { ...ALONE, refusesOwnCa: true, others: clocks(0, 1e9) },
      ", stop, waiting",
    ],
    [
      "the same, where its own clock is the odd one",
      { ...ALONE, refusesOwnCa: true, others: clocks(1e9, 1e9) },
      ", rest, waiting",
    ],
    ["no quorum", ALONE, ", rest, waiting"],
    [
      "reset, and no quorum",
      { ...ALONE, others: [{ said: { authority: later({ clusterId: "c2", succeeds: ["c1"] }) } }] },
      "adopt, stop, waiting",
    ],
    [
      "reset, with a quorum",
      { others: [{ said: { authority: later({ clusterId: "c2", succeeds: ["c1"] }) } }] },
      "publish clear-learners, rest, serving",
    ],
    [
      "locked out by a new CA",
      { ...ALONE, others: [{ said: { authority: later({ ca: { cert: "new" } }) } }] },
      "adopt, stop, waiting",
    ],
    ["a new CA can wait for a quorum", {
      ...ALONE,
      others: [{ said: { authority: later({ next: { cert: "new" } }) } }],
    }, "adopt, rest, waiting"],
    ["a later phase in etcd", { stored: { authority: later() } }, "adopt, again, serving"],
    ["a CA that etcd has not read", both(later({ next: { cert: "new" } })), "take-turn-for-ca, stop, serving"],
    ["a damaged CA in etcd", { stored: {} }, "store-authority, again, serving"],
    ["a CA that cannot be read", { stored: undefined }, "publish clear-learners, rest, serving"],
    ["a founder stores its CA", { ...CLOSED, ...phase("founding"), stored: {} }, "store-authority, again, "],
    ["and then is a member", { ...CLOSED, ...phase("founding") }, "publish save, again, "],
    ["too few to open", { ...CLOSED, members: [member(1)] }, "publish clear-learners, rest, waiting"],
    ["enough to open", CLOSED, "store-authority, again, "],
  ];
  for (const [name, facts, expected] of rows) {
    const { actions, then, status } = decideRound({ ...SERVING, ...facts });
    assert.equal([actions.map((action) => action.do).join(" "), then, status?.state].join(", "), expected, name);
  }
  assert.equal(decideRound({ ...SERVING, ...ALONE, noQuorum: "a split" }).status.why, "a split");
});

Deno.test("a change of the CA moves on only when every node has followed", () => {
  const entries = (generation, ...more) => [...[1, 2, 3].map((n) => ({ memberId: `a${n}`, generation })), ...more];
  const two = { members: [member(1), member(2)] };
  const rows = [
    [{}, {}, "begin trust"],
    [{ authority: { ...OWN, next: {} } }, {}, "begin reissue"],
    [{ authority: { ...OWN, previous: "older" } }, {}, "begin drop"],
    [{ underWay: true }, {}, "done"],
    [{ authority: { ...OWN, rotatedAtMs: 0 } }, {}, "done"],
    [{ authority: { ...OWN, rotatedAtMs: 0 } }, { again: true }, "begin trust"],
    [{ authority: { ...OWN, rotatedAtMs: 0 }, nowMs: 86_400_000 }, {}, "begin trust"],
    [{ entries: entries(1) }, { force: true }, "wait"],
    [{ entries: entries(2, { name: "proxy", generation: 1 }) }, {}, "wait"],
    [{ entries: entries(2, { name: "proxy", generation: 1 }) }, { force: true }, "begin trust"],
    [{ down: "n3 is down" }, { force: true }, "wait"],
    [two, {}, "refuse"],
    [two, { allowOutage: true }, "begin trust"],
    [{ ...two, entries: entries(1), underWay: true }, {}, "refuse"],
    [{ ...two, entries: entries(1), underWay: true }, { allowOutage: true }, "accept-outage"],
  ];
  for (const [facts, options, expected] of rows) {
    const all = { authority: OWN, members: SERVING.members, entries: entries(2), underWay: false, nowMs: 1, ...facts };
    const { step, phase } = decideRotation(all, options);
    assert.equal([step, phase].join(" ").trim(), expected, JSON.stringify([facts, options]));
  }
});
