import assert from "node:assert/strict";
import { isFlat, trends } from "../../../scripts/soak/flatness.ts";

/** Thirty minutes of a steady proxy, with a sawtooth of garbage, plus whatever `extra` adds at each minute. */
function growing(extra) {
  const samples = Array.from({ length: 360 }, (_, index) => {
    const minute = index / 12;
    const { megabytes = 0, heap = 0, descriptors = 0, lines = 0 } = extra(minute);
    return {
      atMs: minute * 60_000,
      residentBytes: (80 + index % 7 + megabytes) * 1e6,
      heapBytes: (12 + index % 3 / 10 + heap) * 1e6,
      descriptors: 40 + index % 5 + descriptors,
      logLines: 30 * minute + lines,
    };
  });
  return trends(samples).filter((trend) => !isFlat(trend)).map(({ name }) => name);
}

Deno.test("warming up and passing spikes are flat", () => {
  assert.deepEqual(growing(() => ({})), []);
  assert.deepEqual(growing((minute) => ({ megabytes: 6 * Math.min(minute, 5) })), []);
  assert.deepEqual(growing((minute) => minute > 28 ? { megabytes: 50, descriptors: 200 } : {}), []);
});

Deno.test("a heap that is given back and grows again is flat, and hides no leak", () => {
  const heap = (minute) => 12 * Math.min(minute < 8.5 ? minute : minute - 8.5, 5);
  assert.deepEqual(growing((minute) => ({ megabytes: heap(minute) })), []);
  assert.deepEqual(growing((minute) => ({ megabytes: heap(minute), heap: minute / 10 })), ["heap, MB"]);
});

Deno.test("each kind of leak is named", () => {
  assert.deepEqual(growing((minute) => ({ heap: minute * 150 / 1440 })), ["heap, MB"]);
  assert.deepEqual(growing((minute) => ({ megabytes: minute > 3 && minute < 4 ? 130 : 0 })), ["peak resident, MB"]);
  assert.deepEqual(growing((minute) => ({ descriptors: 2 * minute })), ["descriptors"]);
  assert.deepEqual(growing((minute) => ({ lines: minute ** 3 / 10 })), ["log lines a minute"]);
});

Deno.test("a log that is steady but floods is not flat", () => {
  assert.deepEqual(growing((minute) => ({ lines: 1500 * minute })), ["log lines a minute"]);
});

Deno.test("too short a run gives no verdict", () => {
  assert.throws(() => trends([]), /too few/);
});
