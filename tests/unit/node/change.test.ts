// The rules for new settings: the token, the plan of `node up`, the trial, and the child that may go on.
import assert from "node:assert/strict";
import { levelOfLine } from "../../../lib/node/process/child-log.ts";
import {
  basisOf,
  conditionBetweenRuns,
  conditionOfMember,
  decideAfterFailure,
  decideChange,
  restartsServices,
  whyNotAccept,
} from "../../../lib/node/rules/change.ts";
import { childFits, childKeyOf, fateOfChild, mayTakeOver, trialNeverBegan } from "../../../lib/node/rules/child.ts";
import { configurationToRun, digestOf, NEW_NODE, transitions } from "../../../lib/node/rules/state.ts";
import { chooseToken } from "../../../lib/node/rules/token.ts";
import { planUp } from "../../../lib/node/rules/up.ts";

const SETTINGS = {
  id: "s",
  basis: basisOf(["--etcd=/a"]),
  settings: { flags: ["--etcd=/a", "--name=new"], secrets: {} },
};
const UPGRADE = { id: "u", basis: "saved", program: "/b" };
const MEMBER = { ...NEW_NODE, flags: ["--etcd=/a"], phase: { name: "member" } };
const onTrial = (change, more) => ({ ...MEMBER, trial: { change, restartsChild: true, ...more } });
const FAILED = { failure: { message: "it ended" } };

Deno.test("only an operator's own token ever costs a node its CA, and only outside a cluster", () => {
  const rows = [
    [{}, "make"],
    [{ shared: true }, /need one token/],
    [{ given: "a" }, "take"],
    [{ saved: "flipped" }, "keep"],
    [{ saved: "flipped", inCluster: true }, "keep"],
    [{ saved: "flipped", given: "a", givenOpensCa: true, inCluster: true }, "take"],
    [{ saved: "a", given: "b", givenOpensCa: false, inCluster: true }, /another token/],
    [{ saved: "a", given: "b", inCluster: true }, /another token/],
    [{ saved: "a", given: "b", givenOpensCa: false, givenIsOtherOwn: true, inCluster: true }, "keep"],
    [{ saved: "a", given: "b", givenOpensCa: false }, "switch"],
    [{ saved: "a", given: "b" }, "take"],
    [{ inCluster: true }, /is missing/],
    [{ given: "b", givenOpensCa: false, inCluster: true }, /is missing/],
  ];
  for (const [facts, expected] of rows) {
    const choose = () => chooseToken({ savedPath: "token", ...facts });
    if (typeof expected === "string") assert.equal(choose(), expected, JSON.stringify(facts));
    else assert.throws(choose, expected, JSON.stringify(facts));
  }
});

Deno.test("node up stops no etcd that may be part of a quorum, and a rerun changes nothing", () => {
  const base = {
    state: MEMBER,
    savedDigest: "saved",
    hasData: true,
    childRuns: true,
    node: { state: "serving", digest: "saved", ranEtcd: true, takesRequests: true },
    wanted: { digest: "saved", role: "etcd", program: "/a" },
    service: { installed: true },
  };
  const other = { wanted: { digest: "new" } };
  const down = (state) => ({ childRuns: false, hasData: false, node: { state } });
  const [AS_IS, ASK, ANEW] = ["install start", "request install start, changed", "stop save install start, changed"];
  const rows = [
    [{}, AS_IS],
    [other, ASK],
    [{ service: { stale: true } }, ASK],
    [{ wanted: { rejoin: true } }, AS_IS],
    [{ wanted: { digest: "new", role: "proxy" } }, `remove ${ASK}`],
    [{ ...other, node: { state: "waiting" } }, ASK],
    [{ ...other, node: { state: "failed", failure: "usage" } }, ASK],
    [{ node: { state: "failed" } }, ANEW],
    [{ node: { state: "waiting" }, wanted: { rejoin: true } }, ANEW],
    [{ node: { state: "waiting" }, wanted: { rejoin: true }, memberUp: true }, AS_IS],
    [{ node: { digest: "another secret" } }, ASK],
    [{ ...down("starting"), hasData: true, ...other }, ASK],
    [{ ...down("waiting"), state: onTrial(SETTINGS, FAILED), ...other }, ASK],
    [{ state: onTrial(UPGRADE, FAILED), wanted: { program: "/b" } }, /node restart/],
    [down("waiting"), AS_IS],
    [{ ...down("waiting"), ...other }, ANEW],
    [{ ...down("waiting"), newPermits: true }, ANEW],
    [down("out"), ANEW],
    [{ state: { ...MEMBER, request: SETTINGS } }, `withdraw ${AS_IS}, changed`],
    [{ state: { ...MEMBER, request: UPGRADE } }, AS_IS],
    [{ state: onTrial(SETTINGS) }, /trying other settings/],
    [{ state: onTrial(SETTINGS), wanted: { digest: digestOf(SETTINGS.settings) } }, ASK],
    [{ wanted: { program: "/b" } }, /node restart --etcd \/b/],
    [{ service: { installed: false } }, /foreground/],
    [{ node: { takesRequests: false }, service: { stale: true } }, `${AS_IS}, changed`],
    [{ node: { takesRequests: false }, ...other }, /older quorate/],
    [{ node: null }, "revive"],
    [{ node: null, childRuns: false }, ANEW],
    [{ node: null, childRuns: false, service: { starting: true } }, AS_IS],
    [{ node: null, childRuns: false, service: { installed: false } }, "save install start, changed"],
  ];
  for (const [facts, expected] of rows) {
    const merged = (part) => facts[part] === null ? undefined : { ...base[part], ...facts[part] };
    const plan = planUp({
      ...base,
      ...facts,
      node: merged("node"),
      wanted: merged("wanted"),
      service: merged("service"),
    });
    const steps = plan.steps?.map((step) => step.split("-")[0]).join(" ");
    const said = plan.refusal ?? (plan.revive ? "revive" : `${steps}${plan.changed ? ", changed" : ""}`);
    assert[typeof expected === "string" ? "equal" : "match"](said, expected, `${JSON.stringify(facts)}: ${said}`);
  }
});

Deno.test("a change is tried where there is something to go back to, and takes a turn only to restart etcd", () => {
  const rows = [
    [{}, "try, turn, restart"],
    [{ changesChild: false }, "try"],
    [{ role: "kine" }, "try, restart"],
    [{ changesRole: true }, "save"],
    [{ condition: "unsure" }, "wait"],
    [{ condition: "unsure", changesChild: false }, "wait"],
    [{ condition: "stopped" }, "try, restart"],
    [{ condition: "failing" }, "save"],
    [{ condition: "down" }, "save"],
    [{ request: UPGRADE, changesChild: false }, "try, turn, restart"],
    [{ request: UPGRADE, condition: "down" }, "wait"],
    [{ request: UPGRADE, condition: "failing" }, "refuse"],
    [{ request: UPGRADE, role: "proxy" }, "refuse"],
  ];
  for (const [facts, expected] of rows) {
    const plan = decideChange({ request: SETTINGS, role: "etcd", changesChild: true, condition: "sound", ...facts });
    const said = [plan.step, plan.takesTurn && "turn", plan.restartsChild && "restart"].filter(Boolean).join(", ");
    assert.equal(said, expected, JSON.stringify(facts));
  }
});

Deno.test("a member counts as down only after a while, and not between two runs", () => {
  const running = [[undefined, true], [undefined, false], [0, true], [20_001, true]];
  assert.deepEqual(running.map((facts) => conditionOfMember(...facts)), ["sound", "unsure", "unsure", "down"]);
  const between = [[MEMBER, true, false], [MEMBER, false, false], [NEW_NODE, true, false], [MEMBER, true, true]];
  assert.deepEqual(between.map((facts) => conditionBetweenRuns(...facts)), ["stopped", "down", "down", "failing"]);
});

Deno.test("a child outlives every session but one that a stop or a reset ends", () => {
  const endings = [undefined, "settings", "reload", "new-unit", "pause", "stop"];
  assert.equal(
    endings.map((ending) => fateOfChild(true, { ending })).join(" "),
    "leave leave leave leave stop-gently stop-gently",
  );
  assert.deepEqual([fateOfChild(false, { ending: "reload" }), fateOfChild(true)], ["stop", "stop"]);
  const states = [MEMBER, { ...MEMBER, mayRejoin: true }, transitions.leave(MEMBER)];
  assert.deepEqual(states.map((state) => mayTakeOver(state, "etcd", true)), [true, false, false]);
  assert.deepEqual(["etcd", "kine"].map((role) => mayTakeOver(MEMBER, role, false)), [false, true]);
});

Deno.test("a failed trial goes back once, unless the cluster has outgrown the old etcd", () => {
  const verdict = (state, clusterVersion) => decideAfterFailure({ ...state, oldVersion: "3.6.1", clusterVersion });
  assert.equal(verdict(onTrial(UPGRADE)), "go-back");
  assert.equal(verdict(onTrial(UPGRADE), "3.6"), "go-back");
  assert.equal(verdict(onTrial(UPGRADE), "3.7"), "keep-new");
  assert.equal(verdict(onTrial(SETTINGS), "3.7"), "go-back");
  assert.equal(verdict(onTrial(SETTINGS, FAILED)), "give-up");
  assert.deepEqual(configurationToRun(onTrial(UPGRADE), {}).flags, ["--etcd=/b"]);
  assert.deepEqual(configurationToRun(onTrial(UPGRADE, FAILED), {}).flags, ["--etcd=/a"]);
});

Deno.test("a request never outlives the settings that it was made against", () => {
  assert.match(whyNotAccept({ ...MEMBER, flags: ["--etcd=/c"] }, SETTINGS), /changed meanwhile/);
  assert.match(whyNotAccept(onTrial(UPGRADE), SETTINGS), /another change/);
  assert.equal(whyNotAccept(onTrial(UPGRADE, FAILED), SETTINGS), undefined);
  const pending = ({ request, trial }) => (request ?? trial?.change)?.id;
  const overtaking = [transitions.saveFlags(["--etcd=/c"]), transitions.leave, transitions.reset([], {})];
  for (const change of [SETTINGS, UPGRADE]) {
    for (const state of [{ ...MEMBER, request: change }, onTrial(change)]) {
      for (const transition of overtaking) {
        assert.deepEqual([pending(transition(state)), transition(state).answer.kind], [undefined, "refused"]);
      }
      assert.equal(pending(transitions.saveFlags(["--etcd=/a", "--journal=true"])(state)), change.program && "u");
      assert.equal(pending(transitions.withdrawRequest(change.id)(state)), state.trial && change.id);
    }
    assert.equal(transitions.beginTrial({ change })(MEMBER), MEMBER, "it was taken back at the last moment");
    assert.equal(transitions.endChange(change.id, {}, ["--name=late"])(MEMBER), MEMBER);
  }
});

Deno.test("a flag restarts etcd, the rest of the node, or both", () => {
  const rows = { "--etcd-arg=--x": [true, false], "--name=n": [true, true], "--snapshot-keep=9": [false, true] };
  const before = { flags: ["--etcd=/a"], secrets: { token: "t" } };
  for (const [flag, expected] of Object.entries(rows)) {
    const after = { ...before, flags: [...before.flags, flag] };
    assert.deepEqual([childKeyOf(after) !== childKeyOf(before), restartsServices(before, after)], expected, flag);
  }
  assert.ok(restartsServices(before, { ...before, secrets: { token: "t", s3Credentials: "new" } }));
});

Deno.test("a running child goes on only if it was started for what is to run now", () => {
  const rows = [
    [{}, MEMBER, [true, false]],
    [{ key: "other" }, MEMBER, [false, false]],
    [{ changeId: "u" }, MEMBER, [true, false]],
    [{}, onTrial(UPGRADE), [false, true]],
    [{ changeId: "u" }, onTrial(UPGRADE), [true, false]],
    [{ changeId: "u" }, onTrial(UPGRADE, FAILED), [false, false]],
    [{}, onTrial(UPGRADE, FAILED), [true, false]],
    [{}, onTrial(SETTINGS, { restartsChild: false }), [true, false]],
  ];
  for (const [fields, state, expected] of rows) {
    const record = { key: "key", ...fields };
    assert.deepEqual([childFits(record, "key", state.trial), trialNeverBegan(record, state)], expected);
  }
});

Deno.test("a child's line keeps its level", () => {
  const rows = {
    '{"level":"warn","msg":"slow"}': "warn",
    '{"level":"info","msg":"\\"level\\":\\"fatal\\""}': "info",
    '{"level":"fatal"}': "error",
    '{"level":"debug"}': "debug",
    "WARN[0001] slow": "warn",
    "ERRO[0001] lost": "error",
    'time="2026" level=warning msg=slow': "warn",
    "panic: broken": "error",
    "flag provided but not defined: -x": "error",
    "Usage:": "info",
  };
  for (const [line, level] of Object.entries(rows)) assert.equal(levelOfLine(line), level, line);
});
