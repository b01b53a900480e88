import assert from "node:assert/strict";
import { judgeReset } from "../../../lib/node/rules/reset.ts";

const OWN = { term: 5, index: 100 };
/** Lower case: its etcd is silent. Upper case: it runs. */
const KINDS = {
  s: { self: true },
  d: {},
  e: { log: OWN },
  o: { log: { term: 4, index: 900 } },
  n: { log: { term: 5, index: 101 } },
  t: { log: { term: 6, index: 1 } },
};
const votersOf = (letters) =>
  [...letters].map((letter, index) => ({
    id: `a${index}`,
    name: `m${index}`,
    peerUrls: [`https://10.0.0.${index}:2380`],
    clientUrls: [],
    self: false,
    runs: letter !== letter.toLowerCase(),
    ...KINDS[letter.toLowerCase()],
  }));

function assertVerdicts(own, cases) {
  for (const [letters, lost, message, kind = "refused"] of cases) {
    const judge = () => judgeReset(votersOf(letters), own, lost.split(",").filter(Boolean));
    if (message) assert.throws(judge, { kind, message }, `${letters} --lost ${lost}`);
    else assert.doesNotThrow(judge, `${letters} --lost ${lost}`);
  }
}

Deno.test("a reset from the node's data needs every silent voter named", () => {
  assertVerdicts(OWN, [
    ["sdd", "m1,m2"],
    ["sdd", "a1,https://10.0.0.2:2380"],
    ["sd", "m1"],
    ["sOddd", "m2,m3,m4"],
    ["sdd", "", /^m1, m2 may only be cut off.*give --lost m1,m2$/],
    ["sdd", "m1", /give --lost m1,m2$/],
    ["sdd", "m0,m1", /give --lost m1,m2$/],
    ["sod", "m2", /give --lost m1,m2$/],
    ["sdd", "m1,m2,m9", /no voter is "m9"; the voters are m0, m1, m2$/, "not-found"],
    ["ddd", "m0,m1,m2", /is no voter/],
  ]);
});

Deno.test("it is refused where a quorum can be had, or newer data, whatever --lost says", () => {
  assertVerdicts(OWN, [
    ["s", "", /^this node can make a quorum/],
    ["sOd", "m1,m2", /^this node and m1 can make a quorum/],
    ["sOOdd", "m3,m4", /can make a quorum/],
    ["sOdd", "m2,m3"],
    ["sed", "m1,m2"],
    ["sod", "m1,m2"],
    ["snd", "m1,m2", /^m1 can be reached, and has data that is newer/],
    ["sdt", "m1,m2", /^m2 can be reached/],
    ["sNddd", "m2,m3,m4", /^m1 can be reached/],
    ["sDddd", "m1,m2,m3,m4", /^m1 can be reached/],
  ]);
});

Deno.test("beside a backup, any data that can be reached may be newer", () => {
  assertVerdicts(undefined, [
    ["ddd", "m0,m1,m2"],
    ["sdd", "m1,m2"],
    ["s", ""],
    ["ddd", "m0,m1", /give --lost m0,m1,m2$/],
    ["dod", "m0,m1,m2", /^m1 .*may be newer/],
    ["dDd", "m0,m1,m2", /^m1 .*may be newer/],
  ]);
});
