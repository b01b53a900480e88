import assert from "node:assert/strict";
import { Unanswered } from "../../../lib/proxy/relay/unanswered.ts";

const every = (stepMs, from, to) => Array.from({ length: (to - from) / stepMs }, (_, n) => from + n * stepMs);

Deno.test("only a request that went out in the span, with no answer since, counts as lost in it", () => {
  const cases = [
    ["none", [], false],
    ["one in the span", [10_500], true],
    ["an idle stream", [100], false],
    ["an idle stream, and one in the span", [100, 10_500], true],
    ["an idle stream, and one after the span", [100, 11_500], false],
    ["one in the span, and 3.5 s of them after it", [100, 10_500, ...every(1, 11_001, 14_501)], true],
    ["an upload that goes on through the span", every(5, 0, 14_000), true],
    ["one that was answered", [100, 10_500, "answer"], false],
    ["one that was answered, and a later one", [100, 10_500, "answer", 11_500], false],
  ];
  for (const [name, events, expected] of cases) {
    const unanswered = new Unanswered();
    for (const at of events) at === "answer" ? unanswered.clear() : unanswered.asked(at);
    assert.equal(unanswered.within(10_000, 11_000), expected, name);
  }
});
