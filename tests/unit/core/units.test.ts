import assert from "node:assert/strict";
import * as fc from "fast-check";
import { formatDuration, formatSize, parseCount, parseDurationMs, parseSizeBytes } from "../../../lib/core/units.ts";
import { holds, mutationsOf, unlessRefused } from "../../rig/fuzz.ts";

const DURATIONS = {
  "0": 0,
  "0s": 0,
  "500ms": 500,
  " 1.5s\n": 1500,
  "1h30m": 5_400_000,
  "7d": 604_800_000,
  "0.01ms": 1,
};
const SIZES = { "0": 0, "512": 512, "200MB": 2e8, "2GiB": 2 ** 31, "1.5 kb": 1500, "8Gi": 2 ** 33 };

Deno.test("durations", () => {
  for (const [text, ms] of Object.entries(DURATIONS)) assert.equal(parseDurationMs(text), ms, text);
  for (const text of ["", "5", "-1s", "1e3s", "1 s", "1h30", "1M", "3651d"]) {
    assert.throws(() => parseDurationMs(text), { kind: "usage" }, text);
  }
  const shown = { 999.4: "999ms", 999.6: "1s", 1540: "1.5s", 59_960: "1m", 3_661_000: "1h1m", 86_460_000: "1d" };
  for (const [ms, text] of Object.entries(shown)) assert.equal(formatDuration(+ms), text);
});

Deno.test("sizes", () => {
  for (const [text, bytes] of Object.entries(SIZES)) assert.equal(parseSizeBytes(text), bytes, text);
  for (const text of ["", "MB", "-1", "1iB", "1PB", "99999TB"]) {
    assert.throws(() => parseSizeBytes(text), { kind: "usage" }, text);
  }
  assert.deepEqual([0, 999, 1000, 999_600, 2 ** 31].map(formatSize), ["0 B", "999 B", "1 kB", "1 MB", "2.1 GB"]);
});

Deno.test("counts", () => {
  assert.deepEqual([parseCount(" 1 ", 1, 3), parseCount("03", 1, 3)], [1, 3]);
  for (const text of ["", "0", "4", "1.0", "0x2", "+1"]) {
    assert.throws(() => parseCount(text, 1, 3), /from 1 to 3/, text);
  }
  assert.throws(() => parseCount("9007199254740993", 0), /of 0 or more/);
});

Deno.test("what is printed reads back within 5 %", async () => {
  await holds(fc.integer({ min: 0, max: 3e11 }), (amount) => {
    assert.ok(Math.abs(parseDurationMs(formatDuration(amount)) - amount) <= 0.05 * amount);
    assert.ok(Math.abs(parseSizeBytes(formatSize(amount)) - amount) <= 0.05 * amount);
  });
});

Deno.test("fuzz: an amount is refused, or is a whole number that is not negative", async () => {
  await holds(mutationsOf([...Object.keys(DURATIONS), ...Object.keys(SIZES)]), (text) => {
    for (const parse of [parseDurationMs, parseSizeBytes, (text: string) => parseCount(text, 0)]) {
      const amount = unlessRefused(() => parse(text)) ?? 0;
      assert.ok(Number.isSafeInteger(amount) && amount >= 0);
    }
  }, 3000);
});
