import assert from "node:assert/strict";
import { judgeUpgrade, parseTarget, readsStoredMembers } from "../../../lib/inspect/upgrade-checks.ts";

const seat = (number, learner = false) => ({ peerUrls: [`https://10.0.0.${number}:2380`], learner });
const flags = (given, whole = true) => ({ seen: { flags: new Map(Object.entries(given)), whole } });

/** Two members that run `version`, of which the second differs by `odd`. */
function judge(version, target, odd = {}) {
  const members = [1, 2].map((n) => ({ id: `a${n}`, name: `m${n}`, started: true, version, ...seat(n), ...flags({}) }));
  return judgeUpgrade([members[0], { ...members[1], ...odd }], version.split(".", 2).join("."), target);
}

Deno.test("an upgrade goes one minor version up", () => {
  for (const [from, to] of [["3.4.23", "3.5"], ["3.5.32", "3.6.0"], ["3.6.11", "3.7.0-rc.1"], ["3.5.9", "3.5.37"]]) {
    assert.deepEqual(judge(from, to).findings, [], `${from} to ${to}`);
  }
  const cases = [
    ["3.5.37", "3.7", /3\.5 cannot go to 3\.7 without 3\.6/],
    ["3.4.23", "3.10.1", /without 3\.5/],
    ["3.7.0", "4.0", /cannot go to 4\.0/],
    ["3.6.11", "3.5.37", /3\.5 is a downgrade/],
    ["3.7.0", "3.8", /could not check the way to 3\.8/],
  ];
  for (const [from, to, message] of cases) {
    const { findings } = judge(from, to);
    assert.equal(findings.length, 1);
    assert.match(findings[0].message, message);
  }
});

Deno.test("each member's obstacle to an upgrade is a finding on that member", () => {
  const [TO_36, TO_37] = [["3.5.32", "3.6"], ["3.6.11", "3.7"]];
  const cases = [
    [TO_36, { version: "3.5.31" }, /runs 3\.5\.31, and 3\.6 needs 3\.5\.32/],
    [TO_37, { version: "3.6.9" }, /needs 3\.6\.11/],
    [TO_36, { version: undefined }, /could not check the version/],
    [TO_36, { version: undefined, started: false }],
    [TO_36, { version: "3.6.0", holdsV2Keys: true }],
    [TO_36, flags({ "enable-v2": "true", "proxy": "on", "name": "m2" }), /has --enable-v2, --proxy, which 3\.6/],
    [TO_36, flags({ "experimental-enable-v2v3": "/v2" }), /--experimental-enable-v2v3/],
    [TO_36, flags({ "experimental-initial-corrupt-check": "true" })],
    [TO_37, flags({ discovery: "https://discovery.example/a" }), /--discovery, which 3\.7 refuses/],
    [TO_37, flags({ "discovery-srv": "example.com" })],
    [TO_37, flags({ "experimental-initial-corrupt-check": "false" }), /--experimental-initial-corrupt-check/],
    [TO_36, { holdsV2Keys: true }, /keys of the v2 API/],
    [TO_36, { stored: [seat(2), seat(1)] }],
    [TO_36, { stored: [seat(1), seat(2), seat(3)] }, /other members than the list .*10\.0\.0\.3/],
    [TO_36, { stored: [seat(1), seat(2, true)] }, /learner https:\/\/10\.0\.0\.2/],
    [TO_36, { stored: "no room" }, /could not check the stored members of m2 \(a2\): no room/],
  ];
  for (const [step, odd, message] of cases) {
    const { findings } = judge(...step, odd);
    assert.deepEqual(
      findings.map(({ memberId }) => memberId),
      message ? ["a2"] : [],
      `${message} ${Deno.inspect(odd)}`,
    );
    if (message) assert.match(findings[0].message, message);
  }
});

Deno.test("what cannot be seen from here is a warning", () => {
  assert.deepEqual(judge("3.6.11", "3.7").warnings, []);
  assert.deepEqual(judge("3.4.23", "3.5", { seen: undefined }).warnings, []);
  for (const odd of [flags({}, false), { seen: undefined }]) {
    assert.match(judge("3.6.11", "3.7", odd).warnings.join(), /files of m2 \(a2\) cannot be seen/);
  }
  assert.match(judge("3.5.32", "3.6").warnings.join(), /^v2 data shows only under --enable-v2/);
});

Deno.test("the databases are read only on the way from 3.5 to 3.6", () => {
  const steps = [["3.5", "3.6.12"], ["3.4", "3.5"], ["3.4", "3.6"], ["3.6", "3.6.12"], ["3.6", "3.7"]];
  assert.deepEqual(steps.filter((step) => readsStoredMembers(...step)), [steps[0]]);
});

Deno.test("the target is a series or a release", () => {
  assert.deepEqual(["3.6", " v3.6.12 ", "3.7.0-rc.1"].map(parseTarget), ["3.6", "3.6.12", "3.7.0-rc.1"]);
  for (const text of ["", "3", "3.", "3.x", "latest"]) assert.throws(() => parseTarget(text), { kind: "usage" }, text);
});
