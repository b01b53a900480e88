import assert from "node:assert/strict";
import * as fc from "fast-check";
import { isRenewalOverdue, renewalPeriodMs } from "../../../lib/core/renewal.ts";
import { holds } from "../../rig/fuzz.ts";

const DAY = 86_400;

Deno.test("a renewal is overdue at a quarter of a long life, and later in a short one", () => {
  // The life, the least that may be left, and what is too little, in seconds.
  const rows = [[365 * DAY, 92 * DAY, 91 * DAY], [840, 211, 209], [600, 131, 129], [120, 19, 17], [12, 1, 0]];
  for (const [life, ...left] of rows) {
    assert.deepEqual(left.map((each) => isRenewalOverdue(life * 1000, each * 1000)), [false, true], `${life} s`);
  }
});

Deno.test("no renewal is overdue before a timer that is on time has had its turn", async () => {
  await holds(fc.integer({ min: 30_000, max: 3_600_000 }), (lifetimeMs) => {
    const turnMs = renewalPeriodMs([{ lifetimeMs }]) + 5000;
    assert.equal(isRenewalOverdue(lifetimeMs, lifetimeMs / 3 - turnMs), false);
  });
});
