import assert from "node:assert/strict";
import { Handshakes } from "../../../lib/proxy/failover/handshakes.ts";

Deno.test("a member is blamed only for a client that it alone turns away", () => {
  // A member, then - for a refusal, + for a pass and ! for a restart; a capital is another host. One a second.
  // A ? is the proxy's own handshake, which fails and then works again.
  const rows = [
    ["a- a- b+", "a"],
    ["a+ a! a- a- b+", "a"],
    ["a- b+", ""],
    ["a- a-", ""],
    ["a+ a- a- b+", ""],
    ["a- a- b- b- c+", ""],
    ["a- a- b+ c-", ""],
    ["a- a- b- b+", ""],
    ["c- a- a- b+", ""],
    ["c- c? a- a- b+", "a"],
    ["c? c- a- a- b+", ""],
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
      else if (what === "?") Object.assign(member, { problem: "its certificate has expired" }).forgetOwn();
      else member.clientEnded(what === "+" ? "passed" : "refused", { host, name: host }, othersOf(member), now);
      now += 1000;
    }
    const found = Object.entries(members).filter(([, member]) => member.turnsAway(othersOf(member), now));
    assert.equal(found.map(([name]) => name).join(), blamed, story);
  }
});
