import assert from "node:assert/strict";
import { Handshakes } from "../../../lib/proxy/failover/handshakes.ts";

Deno.test("a member is blamed only for a client that it alone turns away", () => {
  // A member, then - for a refusal, + for a pass and ! for a restart; a capital is another host. One a second.
  const rows = [
    ["a- a- b+", "a"],
    ["a+ a! a- a- b+", "a"],
    ["a- b+", ""],
    ["a- a-", ""],
    ["a+ a- a- b+", ""],
    ["a- a- b- b- c+", ""],
    ["a- a- b+ c-", ""],
    ["a- a- b- b+", ""],
    ["a- a- B+", ""],
    ["a- a- b+ a+", ""],
    ["a- a- c! c! c! c! c! b+", ""],
  ];
  for (const [story, blamed] of rows) {
    const members = { a: new Handshakes(), b: new Handshakes(), c: new Handshakes() };
    const othersOf = (own) => Object.values(members).filter((other) => other !== own);
    let now = 0;
    for (const [letter, what] of story.split(" ")) {
      const [member, host] = [members[letter.toLowerCase()], letter < "a" ? "far" : "near"];
      if (what === "!") member.changed();
      else member.clientEnded(what === "+" ? "passed" : "refused", { host, name: host }, othersOf(member), now);
      now += 1000;
    }
    const found = Object.entries(members).filter(([, member]) => member.turnsAway(othersOf(member), now));
    assert.equal(found.map(([name]) => name).join(), blamed, story);
  }
});
