import assert from "node:assert/strict";
import { once } from "node:events";
import { DeadlinePassed } from "../../../lib/core/errors.ts";
import { Deadline } from "../../../lib/sys/deadline.ts";
import { sleep } from "../../../lib/sys/time.ts";

const never = new AbortController().signal;

Deno.test("a deadline aborts with its own reason, or with the process's", async () => {
  using passing = new Deadline(never, 1, true);
  await once(passing.signal, "abort");
  assert.ok(passing.signal.reason instanceof DeadlinePassed);
  const stop = new AbortController();
  using stopped = new Deadline(stop.signal, 0, false);
  assert.equal(stopped.remainingMs, Infinity);
  stop.abort("told to");
  assert.equal(stopped.signal.reason, "told to");
});

// Timers fire in order, so these compare two timers and not the clock.
Deno.test("a deadline beyond the timers' range does not fire at once", async () => {
  using deadline = new Deadline(never, 2 ** 32, true);
  await sleep(5);
  assert.equal(deadline.signal.aborted, false);
});

Deno.test("CMD's time counts only against a deadline that the operator chose", async () => {
  for (const chosen of [true, false]) {
    using deadline = new Deadline(never, 5, chosen);
    await deadline.excluding(() => sleep(50));
    assert.equal(deadline.signal.aborted, chosen);
    if (!chosen) await once(deadline.signal, "abort");
  }
});
