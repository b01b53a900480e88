import assert from "node:assert/strict";
import { decideStart, MAX_CLOCK_SKEW_MS } from "../../../lib/node/member/start-rule.ts";
import { holds } from "../../rig/fuzz.ts";
import { histories, World } from "./start-model.ts";

const at = (number) => `10.0.0.${number}`;
const PEERS = [1, 2, 3].map(at);
const member = (number, more = {}) => ({
  id: `a${number}`,
  name: `n${number}`,
  peerUrls: [`https://${at(number)}:2380`],
  clientUrls: [],
  learner: false,
  started: true,
  answers: true,
  ...more,
});
const cluster = (members, more = {}) => ({ clusterId: "c1", members, lists: [], ...more });
const neighbour = (number, more = {}) => ({
  address: at(number),
  said: { peers: PEERS, been: false, aheadMs: 0, ...more },
});
const order = (name) => ({ orders: { found: false, rejoin: false, left: false, [name]: true } });
const listing = (...more) => ({ clusters: [cluster([member(2), member(3), ...more])] });
const third = (said) => ({ others: [neighbour(2), neighbour(3, said)] });

/** The first of three new nodes, which all answer. */
const FRESH = {
  name: "n1",
  address: at(1),
  peerUrl: `https://${at(1)}:2380`,
  peers: PEERS,
  been: false,
  founding: false,
  joining: false,
  ...order("none"),
  succeeded: [],
  clusters: [],
  ...third(),
};
const DATA = { been: true, data: { clusterId: "c1", memberId: "a1" } };
const DOWN = { answers: false };
const UNSTARTED = { ...DOWN, name: "", started: false };
const STRANGER = cluster([member(2), member(3)], { clusterId: "c2" });
const SILENT = { others: [neighbour(2), { address: at(3), problem: "refused" }] };
const LONE = { peers: [at(1)], others: [] };
const FAR = MAX_CLOCK_SKEW_MS + 1000;

const ROWS = {
  "a node with data starts where it is listed, or nobody can be asked": [
    ["listed", { ...DATA, ...listing(member(1, DOWN)) }, "start", /is listed/],
    ["a learner", { ...DATA, joining: true, ...listing(member(1, { learner: true })) }, "start", /is listed/],
    ["a power cut", { ...DATA, ...SILENT }, "start", /no quorum/],
    ["new peers", DATA, "start", /no quorum/],
    ["an unreadable log", { ...DATA, data: {}, ...listing() }, "start", /only etcd can judge/],
    ["a wrong clock", { ...DATA, ...third({ aheadMs: FAR }) }, "start", /no quorum/],
    ["a rival too", { ...DATA, clusters: [STRANGER, cluster([member(1)])] }, "start", /is listed/],
    ["--rejoin with nothing to join", { ...DATA, ...order("rejoin") }, "start", /no quorum/],
  ],
  "a node with stale data stays out, until --rejoin": [
    ["removed", { ...DATA, ...listing() }, "stay-out", /a1, has been removed.*--rejoin/],
    ["replaced", { ...DATA, ...listing(member(1, { id: "b1" })) }, "stay-out", /has been removed/],
    ["another cluster", { ...DATA, clusters: [STRANGER] }, "stay-out", /of cluster c1.*cluster c2.*--rejoin/],
    ["reset", { ...DATA, succeeded: ["c1"], ...listing(member(1)) }, "stay-out", /was reset into another/],
    ["left", order("left"), "stay-out", /has left/],
    ["--rejoin", { ...DATA, ...order("rejoin"), clusters: [STRANGER] }, "set-aside", /--rejoin/],
    ["a cleared learner", { ...DATA, joining: true, ...listing() }, "set-aside", /learner was cleared/],
    ["a stranger's learner", { ...DATA, joining: true, clusters: [STRANGER] }, "stay-out", /cluster c2/],
  ],
  "an unfinished founding is resumed, unless a cluster has come about": [
    ["no data yet", { been: true, founding: true, ...SILENT }, "found", /not finished/],
    ["some data", { ...DATA, founding: true }, "found", /not finished/],
    ["overtaken", { ...DATA, founding: true, clusters: [STRANGER] }, "join", /c2/],
  ],
  "an empty node joins the cluster that answers": [
    ["unlisted", listing(), "join", /c1/],
    ["a veteran", { been: true, ...listing() }, "join", /c1/],
    ["its own learner", listing(member(1, { ...UNSTARTED, learner: true })), "join", /c1/],
    ["a successor", { succeeded: ["c1"], clusters: [cluster([member(2)]), STRANGER] }, "join", /c2/],
    ["two clusters", { clusters: [cluster([member(2)]), STRANGER] }, "wait", /c1 and c2 both answer/],
    ["a wrong clock", { ...listing(), ...third({ aheadMs: -FAR }) }, "wait", /10\.0\.0\.3 is 5m1s behind/],
  ],
  "an empty node replaces its own dead member": [
    ["a voter", listing(member(1, DOWN)), "replace", /n1 \(a1\)/],
    ["a learner", listing(member(1, { ...DOWN, learner: true })), "replace", /n1 \(a1\)/],
    ["a voter that never started", listing(member(1, UNSTARTED)), "replace", /a1/],
  ],
  "an empty node refuses another member's name or address": [
    ["a live twin", listing(member(1)), "refuse", /running elsewhere/],
    ["its address", listing(member(1, { ...DOWN, name: "old" })), "refuse", /address 10\.0\.0\.1 .*remove a1/],
    ["its name", listing(member(4, { ...DOWN, name: "n1" })), "refuse", /name n1 .*--name.*remove a4/],
    ["its name, beside its learner", listing(member(1, UNSTARTED), member(4, { name: "n1" })), "refuse", /name n1/],
  ],
  "a join must leave every --peers naming a majority of the voters": [
    ["three of five", listing(member(4), member(5)), "join", /c1/],
    ["three of six", listing(member(4), member(5), member(6)), "refuse", /of n1 would.*--peers 10\.0\.0\.1,.*\.6$/],
    ["learners do not count", listing(member(4), member(5), member(6, { learner: true })), "join", /c1/],
    [
      "another's",
      { clusters: [cluster([member(2)], { lists: [{ name: "n2", peers: [at(2)] }] })] },
      "refuse",
      /of n2 /,
    ],
  ],
  "the first node founds, once every peer answers alike and none has been in a cluster": [
    ["the first", {}, "found", /sorts first/],
    ["a clock at the limit", third({ aheadMs: MAX_CLOCK_SKEW_MS }), "found", /sorts first/],
    ["the second", { address: at(2), others: [neighbour(1), neighbour(3)] }, "wait", /for 10\.0\.0\.1 to found/],
    ["a silent peer", SILENT, "wait", /10\.0\.0\.3 \(refused\)/],
    ["a peer that was not asked", { others: [neighbour(2)] }, "wait", /10\.0\.0\.3 \(it was not asked\)/],
    ["a veteran peer", third({ been: true }), "wait", /that 10\.0\.0\.3 has been in$/],
    ["a veteran itself", { been: true, ...SILENT }, "wait", /this node has been in, and for 10\.0\.0\.3/],
    ["other peers", third({ peers: [at(1), at(3)] }), "wait", /10\.0\.0\.3 has other --peers/],
    ["a wrong clock", third({ aheadMs: FAR }), "wait", /ahead of/],
    ["a lone node's permission", { ...order("found"), ...SILENT }, "wait", /every peer answers/],
  ],
  "a lone node founds only when told to": [
    ["told", { ...LONE, ...order("found") }, "found", /lone node/],
    ["not told", LONE, "wait", /only when "quorate node up"/],
    ["wiped", { ...LONE, been: true }, "wait", /data is gone.*--snapshot/],
    ["told, with data", { ...LONE, ...DATA, ...order("found") }, "start", /has data/],
  ],
};

for (const [row, cases] of Object.entries(ROWS)) {
  Deno.test(row, () => {
    for (const [name, facts, step, why] of cases) {
      const plan = decideStart({ ...FRESH, ...facts });
      assert.equal(plan.step, step, `${name}: ${plan.why}`);
      assert.match(plan.why, why, name);
      if (step === "replace") assert.deepEqual([plan.clusterId, plan.member.id], ["c1", "a1"], name);
    }
  });
}

/** Gives the steps that the rule took in all the histories. `only` picks one kind of violation. */
async function explore(decide, { reckless = false, only = /^/ } = {}) {
  const taken = new Set();
  await holds(histories, (history) => {
    const world = new World(decide, history, { reckless });
    try {
      world.play(history.events);
      if (!reckless) world.heal();
    } catch (error) {
      if (only.test(error.message)) throw error;
    }
    for (const step of world.taken) taken.add(step);
  }, 2000);
  return [...taken].sort();
}

Deno.test("while a majority keeps its disks: one cluster, no lost write, and all nodes in it after healing", async () => {
  assert.deepEqual(await explore(decideStart), ["found", "join", "refuse", "replace", "set-aside", "start", "wait"]);
});

Deno.test("while any disk remembers the cluster, no wipe leads to a second one", async () => {
  assert.ok((await explore(decideStart, { reckless: true })).includes("replace"));
});

const overruled = (when, step) => (facts) => {
  const plan = decideStart(facts);
  return when(plan, facts) ? { step, why: "planted" } : plan;
};
const PLANTED = [
  [
    "the first node founds when no cluster answers",
    overruled(({ step }, { address, peers }) => step === "wait" && address === peers[0], "found"),
    /^two clusters/,
  ],
  [
    "a silent peer counts as a new one",
    (facts) =>
      decideStart({
        ...facts,
        others: facts.others.map((other) => ({ ...other, said: other.said ?? { peers: facts.peers, aheadMs: 0 } })),
      }),
    /^two clusters/,
  ],
  [
    "a peer's past is not asked for",
    (facts) =>
      decideStart({
        ...facts,
        others: facts.others.map((other) => ({ ...other, said: other.said && { ...other.said, been: false } })),
      }),
    /^two clusters/,
  ],
  [
    "data is moved aside when no quorum answers",
    overruled(({ step }, { clusters }) => step === "start" && clusters.length === 0, "set-aside"),
    /^lost data/,
  ],
  ["a wiped member is never replaced", overruled(({ step }) => step === "replace", "wait"), /^no convergence/],
  ["a cleared learner stays out", overruled(({ step }) => step === "set-aside", "stay-out"), /^no convergence/],
];

for (const [fault, decide, violation] of PLANTED) {
  Deno.test(`the model catches a planted fault: ${fault}`, async () => {
    await assert.rejects(explore(decide, { only: violation }), ({ cause }) => violation.test(cause.message));
  });
}
