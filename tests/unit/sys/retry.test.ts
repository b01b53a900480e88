import assert from "node:assert/strict";
import { DeadlinePassed, Interrupted, QuorateError } from "../../../lib/core/errors.ts";
import { backoffMs, retry } from "../../../lib/sys/retry.ts";

Deno.test("the back-off grows by half from 100 ms to its cap, with 10 % jitter", () => {
  assert.deepEqual([0, 1, 2, 8, 5000].map((attempt) => backoffMs(attempt, 0)), [100, 150, 225, 2000, 2000]);
  assert.equal(Math.round(backoffMs(9, 1, 500)), 550);
});

Deno.test("only errors that can pass are retried", async () => {
  const options = { signal: new AbortController().signal, capMs: 1, when: (error) => error === "passing" };
  const failing = (...errors: string[]) => () =>
    errors.length > 0 ? Promise.reject(errors.shift()) : Promise.resolve(7);
  assert.equal(await retry(failing("passing", "passing"), options), 7);
  await assert.rejects(retry(failing("passing", "lasting"), options), (error) => error === "lasting");
});

Deno.test("the deadline's error names the last obstacle; a signal's does not", async () => {
  const cases = [
    [new DeadlinePassed("late"), new QuorateError("refused", "reserved"), {
      kind: "refused",
      message: "late: reserved",
    }],
    [new DeadlinePassed("late"), new Error("odd"), { kind: "unavailable", message: "late: odd" }],
    [new Interrupted("SIGINT"), new Error("odd"), { message: "stopped by SIGINT" }],
  ] as const;
  for (const [reason, obstacle, expected] of cases) {
    const stop = new AbortController();
    const options = { signal: stop.signal, when: () => true, onRetry: () => stop.abort(reason) };
    await assert.rejects(retry(() => Promise.reject(obstacle), options), expected);
    const late = new AbortController();
    const overtaken = () => (late.abort(reason), Promise.reject(obstacle));
    await assert.rejects(retry(overtaken, { signal: late.signal, when: () => true }), expected);
  }
});
