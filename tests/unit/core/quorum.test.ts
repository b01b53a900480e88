import assert from "node:assert/strict";
import * as fc from "fast-check";
import { afterRemoving, afterStopping, majority, spareVoters, spareVotersWithout } from "../../../lib/core/quorum.ts";
import { holds } from "../../rig/fuzz.ts";

const clusters = fc.array(fc.record({ learner: fc.boolean(), up: fc.boolean() }), { minLength: 1, maxLength: 9 })
  .map((seats) => seats.map((seat, index) => ({ ...seat, id: `${index}` })));

/** More voters are up than are not. */
function hasQuorum(seats): boolean {
  return seats.reduce((lead, { learner, up }) => lead + (learner ? 0 : up ? 1 : -1), 0) > 0;
}

Deno.test("majorities", () => {
  assert.deepEqual([1, 2, 3, 4, 5, 6, 7].map(majority), [1, 2, 2, 3, 3, 4, 4]);
});

Deno.test("stopping and removing agree with a naive count", async () => {
  await holds(clusters, ([first, ...rest]) => {
    assert.equal(afterStopping([first, ...rest], first.id).safe, hasQuorum([{ ...first, up: false }, ...rest]));
    assert.equal(afterRemoving([first, ...rest], first.id).safe, hasQuorum(rest));
  });
});

Deno.test("exactly the spare voters can fail", async () => {
  await holds(clusters, (seats) => {
    const spare = spareVoters(seats);
    let failed = 0;
    for (; hasQuorum(seats); failed++) seats.find((seat) => seat.up && !seat.learner)!.up = false;
    assert.equal(Math.max(spare, -1), failed - 1);
  });
});

Deno.test("a lost link costs a spare voter only where some failure would then leave no possible leader", () => {
  const rows = [[3, "", 1], [3, "ab", 0], [5, "ab", 2], [5, "ab ac", 1], [5, "ab bc ac", 1], [4, "ab", 1], [
    7,
    "ab",
    3,
  ]];
  for (const [size, links, spare] of rows) {
    const seats = [..."abcdefg".slice(0, size)].map((id) => ({ id, learner: false, up: true }));
    const ends = links.split(" ").filter(Boolean).map((pair) => [...pair].map((id) => ({ id })));
    assert.equal(spareVotersWithout(seats, ends), spare, `${size} without ${links}`);
  }
});
