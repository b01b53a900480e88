import assert from "node:assert/strict";
import { summarise } from "../../../scripts/simulation/simulate.ts";
import { PROFILES } from "../../../scripts/simulation/world.ts";

const RUNS = 1800;
// Virtual time, so these limits do not depend on the machine. A disk's rare long stall cannot be told from a freeze.
const LIMITS: Record<string, { falseCuts: number; followerMs: number }> = {
  "one rack": { falseCuts: 0, followerMs: 200 },
  "k3s's 5 s elections": { falseCuts: 0, followerMs: 200 },
  "100 ms between sites": { falseCuts: 0, followerMs: 1500 },
  "jittery disks": { falseCuts: RUNS / 500, followerMs: 800 },
  // Such a proxy can miss that a stall was shared, when its own delays are as long.
  "a starved proxy": { falseCuts: RUNS / 900, followerMs: 2500 },
  "1 % of packets lost": { falseCuts: 0, followerMs: 1000 },
};

for (const [name, profile] of Object.entries(PROFILES)) {
  Deno.test(`${RUNS} simulated faults: ${name}`, () => {
    const { falseCuts, followerMs, leaderMs } = summarise(profile, RUNS);
    assert.ok(falseCuts <= LIMITS[name].falseCuts, `${falseCuts} false cuts`);
    assert.ok(followerMs.at(-1)! <= LIMITS[name].followerMs, `a follower's clients waited ${followerMs.at(-1)} ms`);
    // At worst the witness's read is dropped, for 500 ms, and the old leader gets its 600 ms of grace.
    assert.ok(leaderMs.at(-1)! <= LIMITS[name].followerMs + 1100, `a leader's clients waited ${leaderMs.at(-1)} ms`);
  });
}
