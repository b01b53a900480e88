import assert from "node:assert/strict";
import { MEMBER_FAULTS, planSchedule, PROXY_FAULTS } from "../../../scripts/chaos/schedule.ts";

Deno.test("a seed gives the same steps however long the run, and other seeds give others", () => {
  const [short, long] = [planSchedule(7, 60_000), planSchedule(7, 180_000)];
  assert.deepEqual(long.lanes.map((lane, index) => lane.slice(0, short.lanes[index].length)), short.lanes);
  const openings = Array.from({ length: 200 }, (_, seed) => JSON.stringify(planSchedule(seed, 60_000).lanes[0][0]));
  assert.equal(new Set(openings).size, 200);
});

Deno.test("three minutes of any seed hold every kind of fault", () => {
  for (let seed = 0; seed < 200; seed++) {
    const reached = planSchedule(seed, 180_000).lanes.flatMap((lane) => {
      let elapsedMs = 0;
      return lane.filter(({ pauseMs, holdMs }) => (elapsedMs += pauseMs + holdMs) < 180_000).map((s) => s.action);
    });
    assert.deepEqual([...MEMBER_FAULTS, ...PROXY_FAULTS].filter((kind) => !reached.includes(kind)), []);
  }
});
