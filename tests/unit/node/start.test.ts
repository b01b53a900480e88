import assert from "node:assert/strict";
import { decideStart, MAX_CLOCK_SKEW_MS } from "../../../lib/node/rules/start.ts";
import { NEW_NODE } from "../../../lib/node/rules/state.ts";

const at = (number) => `10.0.0.${number}`;
const DAY = 86_400_000;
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
const cluster = (members, more = {}) => ({ clusterId: "c1", members, databaseBytes: 50e6, lists: [], ...more });
const neighbour = (number, more = {}) => ({
  address: at(number),
  said: { peers: PEERS, hasEverJoined: false, aheadMs: 0, state: "waiting", ...more },
});
const authority = (clusterId, ...succeeds) => ({ clusterId, succeeds, generation: 1, opened: true, ca: {} });
const state = (name, more = {}) => ({ state: { ...NEW_NODE, phase: { name, before: { name: "member" } }, ...more } });
const listing = (...more) => ({ clusters: [cluster([member(2), member(3), ...more])] });
const third = (said) => ({ others: [neighbour(2), neighbour(3, said)] });

/** The first of three new nodes, which all answer. */
const FRESH = {
  name: "n1",
  address: at(1),
  peerUrl: `https://${at(1)}:2380`,
  peers: PEERS,
  ...state("empty"),
  clusters: [],
  lastList: [],
  freeBytes: 1e9,
  nowMs: 10 * DAY,
  ...third(),
};
const DATA = { ...state("member"), authority: authority("c1"), data: { clusterId: "c1", memberId: "a1" } };
const DOWN = { answers: false };
const UNSTARTED = { ...DOWN, name: "", started: false };
const STRANGER = cluster([member(2), member(3)], { clusterId: "c2" });
const SILENT = { others: [neighbour(2), { address: at(3), problem: "refused" }] };
const LONE = { peers: [at(1)], others: [] };
const FAR = MAX_CLOCK_SKEW_MS + 1000;

const twin = (id, itsState, more) => ({
  ...DATA,
  ...state("member", { reset: {}, ...more }),
  authority: authority("c1", "old"),
  ...third({ state: itsState, authority: authority(id, "old") }),
});

const LISTED = { ...DATA, ...listing(member(1, DOWN)) };
const DAMAGED = { ...LISTED, damage: "crc mismatch" };
const unfit = (kind) => state("member", { unfit: { kind, why: "it differs" } });
const healed = (atMs) => state("member", { repairs: [{ kind: "data", atMs }] });
const ELSEWHERE = { peerUrls: [`https://${at(9)}:2380`] };

const ROWS = {
  "a damaged member is replaced only beside a quorum, with room, once a day": [
    ["a bad log", DAMAGED, "heal", /damaged \(crc mismatch\)/],
    ["a log that names nobody", { ...DAMAGED, data: {} }, "heal", /damaged/],
    ["outvoted", { ...LISTED, ...unfit("outvoted") }, "heal", /it differs/],
    ["no quorum", { ...DAMAGED, clusters: [] }, "wait", /nothing is moved.*recover plan/],
    ["outvoted, and no quorum", { ...DATA, ...unfit("outvoted") }, "wait", /nothing is moved/],
    ["a lone node", { ...DAMAGED, ...LONE, clusters: [] }, "wait", /node reset --snapshot/],
    ["another cluster's quorum", { ...DAMAGED, clusters: [STRANGER] }, "stay-out", /peers are cluster c2/],
    ["the same, with no name", { ...DAMAGED, data: {}, clusters: [STRANGER] }, "wait", /nothing is moved/],
    ["removed too", { ...DAMAGED, ...listing() }, "stay-out", /has been removed/],
    ["no room", { ...DAMAGED, freeBytes: 199e6 }, "wait", /199 MB free.*needs 200 MB/],
    ["again within a day", { ...DAMAGED, ...healed(9 * DAY + 1) }, "stay-out", /ago already.*--rejoin/],
    ["again after a day", { ...DAMAGED, ...healed(9 * DAY) }, "heal", /damaged/],
    ["last under a clock that was years ahead", { ...DAMAGED, ...healed(900 * DAY) }, "heal", /damaged/],
  ],
  "data runs only as its own member, and in one place": [
    ["a new address", { ...DATA, ...listing(member(1, { ...DOWN, ...ELSEWHERE })) }, "start", /member list/],
    ["its member runs elsewhere", { ...DATA, ...listing(member(1, ELSEWHERE)) }, "stay-out-as-copy", /copy of.*n1/],
    ["the same, with no quorum", { ...DATA, lastList: [member(1, ELSEWHERE)] }, "stay-out-as-copy", /copy/],
    [
      "its node runs elsewhere",
      { ...DATA, lastList: [member(1, { ...DOWN, ...ELSEWHERE })], others: [neighbour(9, { name: "n1" })] },
      "wait",
      /node of n1 .*10\.0\.0\.9 to stop/,
    ],
    [
      "another node has its old address",
      { ...DATA, lastList: [member(1, { ...DOWN, ...ELSEWHERE })], others: [neighbour(9, { name: "n9" })] },
      "start",
      /no quorum/,
    ],
    ["it has once", { ...LISTED, ...unfit("copy") }, "stay-out", /--rejoin --name/],
    ["an etcd that was started by hand", { ...DATA, ...listing(member(1)) }, "wait", /is not this node's/],
    [
      "another member's address",
      { ...DATA, data: { clusterId: "c1", memberId: "a2" }, lastList: [member(1, DOWN), member(2, DOWN)] },
      "wait",
      /that of n2 .*10\.0\.0\.1 belongs to n1/,
    ],
  ],
  "a disk that is absent or full is waited for": [
    ["absent", { ...state("member"), ...listing(member(1, DOWN)), absentDisk: "x" }, "wait", /etcd's disk: x/],
    ["absent, at a founding", { absentDisk: "x" }, "wait", /etcd's disk/],
    ["full", { ...listing(member(1, DOWN)), freeBytes: 1e6 }, "wait", /room to join/],
  ],
  "a node with data starts where it is listed, or nobody can be asked": [
    ["listed", { ...DATA, ...listing(member(1, DOWN)) }, "start", /member list/],
    [
      "a learner",
      { ...DATA, ...state("joining"), ...listing(member(1, { ...DOWN, learner: true })) },
      "start",
      /member list/,
    ],
    ["a power cut", { ...DATA, ...SILENT }, "start", /no quorum/],
    ["new peers", DATA, "start", /no quorum/],
    ["an unreadable log", { ...DATA, data: {}, ...listing() }, "start", /etcd itself will judge/],
    ["a wrong clock", { ...DATA, ...third({ aheadMs: FAR }) }, "start", /no quorum/],
    ["a rival too", { ...DATA, clusters: [STRANGER, cluster([member(1, DOWN)])] }, "start", /member list/],
    ["--rejoin with nothing to join", { ...DATA, ...state("member", { mayRejoin: true }) }, "start", /no quorum/],
  ],
  "a node with stale data stays out, until --rejoin": [
    ["removed", { ...DATA, ...listing() }, "stay-out", /a1, has been removed.*--rejoin/],
    ["replaced", { ...DATA, ...listing(member(1, { id: "b1" })) }, "stay-out", /has been removed/],
    ["another cluster", { ...DATA, clusters: [STRANGER] }, "stay-out", /of cluster c1.*cluster c2.*--rejoin/],
    [
      "reset",
      { ...DATA, ...third({ authority: authority("c2", "c1") }), ...listing(member(1)) },
      "stay-out",
      /was reset into another/,
    ],
    ["left", state("left"), "stay-out", /has left/],
    ["--rejoin", { ...DATA, ...state("member", { mayRejoin: true }), clusters: [STRANGER] }, "set-aside", /--rejoin/],
    ["a cleared learner", { ...DATA, ...state("joining"), ...listing() }, "set-aside", /learner was removed/],
    ["a stranger's learner", { ...DATA, ...state("joining"), clusters: [STRANGER] }, "stay-out", /cluster c2/],
  ],
  "of two nodes that were reset from one cluster, one starts": [
    ["the other serves", twin("c3", "serving"), "stay-out", /was reset into another/],
    ["the other sorts first", twin("c0", "starting"), "stay-out", /was reset into another/],
    ["the other sorts last", twin("c3", "starting"), "start", /no quorum/],
    ["the other is out", twin("c0", "out"), "start", /no quorum/],
    ["this one has served", twin("c0", "serving", { etcdVersion: "3.7.0" }), "start", /no quorum/],
  ],
  "a node says what is in the way": [
    ["no CA", { ...DATA, authority: undefined }, "wait", /a peer that has the CA of cluster c1/],
    ["a split", { ...state("member"), trouble: "the cluster has split" }, "wait", /but the cluster has split$/],
  ],
  "an unfinished founding is resumed, unless a cluster has come about": [
    ["no data yet", { ...state("founding"), ...SILENT }, "found", /interrupted/],
    ["some data", { ...DATA, ...state("founding") }, "found", /interrupted/],
    ["overtaken", { ...DATA, ...state("founding"), clusters: [STRANGER] }, "join", /c2/],
  ],
  "an empty node joins the cluster that answers": [
    ["unlisted", listing(), "join", /c1/],
    ["a veteran", { ...state("member"), ...listing() }, "join", /c1/],
    ["its own learner", listing(member(1, { ...UNSTARTED, learner: true })), "join", /c1/],
    [
      "a successor",
      { ...third({ authority: authority("c2", "c1") }), clusters: [cluster([member(2)]), STRANGER] },
      "join",
      /c2/,
    ],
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
    ["its own old list", { clusters: [cluster([member(2)], { lists: [{ name: "n1", peers: [] }] })] }, "join", /c1/],
    [
      "a node that is changing its own",
      { ...listing(member(4), member(5), member(6)), ...third({ authority: authority("c1"), state: "starting" }) },
      "wait",
      /first run there/,
    ],
    ["learners do not count", listing(member(4), member(5), member(6, { learner: true })), "join", /c1/],
    [
      "another's",
      { clusters: [cluster([member(2)], { lists: [{ name: "n2", peers: [at(2)] }] })] },
      "refuse",
      /of n2 /,
    ],
  ],
  "the first node founds, once every peer answers alike and none has been in a cluster": [
    ["the first", {}, "found", /first of --peers/],
    ["a clock at the limit", third({ aheadMs: MAX_CLOCK_SKEW_MS }), "found", /first of --peers/],
    ["the second", { address: at(2), others: [neighbour(1), neighbour(3)] }, "wait", /for 10\.0\.0\.1 to found/],
    ["a silent peer", SILENT, "wait", /10\.0\.0\.3 \(refused\)/],
    ["a peer that was not asked", { others: [neighbour(2)] }, "wait", /10\.0\.0\.3 \(it was not asked\)/],
    ["a veteran peer", third({ hasEverJoined: true }), "wait", /\(known to 10\.0\.0\.3\), but it has no quorum yet$/],
    ["a veteran itself", { ...state("member"), ...SILENT }, "wait", /known to this node.*no answer from 10\.0\.0\.3/],
    ["other peers", third({ peers: [at(1), at(3)] }), "wait", /10\.0\.0\.3 has other --peers/],
    ["a wrong clock", third({ aheadMs: FAR }), "wait", /ahead of/],
    ["a lone node's permission", { ...state("empty", { mayFound: true }), ...SILENT }, "wait", /every peer answers/],
  ],
  "a lone node founds only when told to": [
    ["told", { ...LONE, ...state("empty", { mayFound: true }) }, "found", /lone node/],
    ["not told", LONE, "wait", /only when "quorate node up"/],
    ["wiped", { ...LONE, ...state("member") }, "wait", /data is gone.*--snapshot/],
    ["told, with data", { ...LONE, ...DATA, ...state("empty", { mayFound: true }) }, "start", /no quorum/],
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
