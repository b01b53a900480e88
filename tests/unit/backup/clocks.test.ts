import assert from "node:assert/strict";
import * as fc from "fast-check";
import { timeInName } from "../../../lib/backup/format/names.ts";
import { chainTime, clockMarkName, parseClockMark, settleClock, wallTime } from "../../../lib/backup/journal/clock.ts";
import { BackupStatus } from "../../../lib/backup/status.ts";
import { isMissed, parseSchedule, runSchedule, saveRetryMs } from "../../../lib/workflows/schedule.ts";
import { silentLogger } from "../../../lib/sys/log.ts";
import { holds } from "../../rig/fuzz.ts";

const HOUR = 3600_000;

Deno.test("digits in a name are a time only if nothing speaks against it", () => {
  const writtenMs = Date.UTC(2026, 11, 25);
  const cases = [
    ["etcd-snapshot-cp1-1767225600", 1767225600_000],
    ["quorate-cp1-1767225600.gz", 1767225600_000],
    ["etcd-cp1-2026122503", undefined],
    ["etcd-cp1-2612250300.zip", undefined],
    ["etcd-build-0000000042", undefined],
    ["backup-1767225600", 1767225600_000],
  ];
  for (const [name, ms] of cases) assert.equal(timeInName(name, writtenMs), ms, name);
});

/** Runs a schedule until a job aborts it, and gives the reason. */
async function endingOf(cron, jobsWith) {
  const stop = new AbortController();
  const giveUp = setTimeout(() => stop.abort("no end"), 60_000);
  const status = new BackupStatus(silentLogger);
  const jobs = { reconcile: () => Promise.resolve(), ...jobsWith((reason) => stop.abort(reason), status) };
  return await runSchedule(parseSchedule(cron), jobs, { log: silentLogger, signal: stop.signal, status })
    .catch((reason) => reason).finally(() => clearTimeout(giveUp));
}

Deno.test("a schedule goes on when a clock that was ahead is corrected", async () => {
  const { now } = Date;
  Date.now = () => now() + 86_400_000;
  let saves = 0;
  const ending = await endingOf("* * * * * *", (end) => ({
    newestMs: () => Promise.resolve(undefined),
    // The first save plans the second by the wrong clock.
    save: () => {
      if (++saves === 1) setTimeout(() => Date.now = now);
      else end("saved again");
      return Promise.resolve(true);
    },
  }));
  assert.equal(ending, "saved again");
});

Deno.test("a save is missed if one was due since the newest, or if that has no believable date", () => {
  const hourly = (afterMs) => (Math.floor(afterMs / HOUR) + 1) * HOUR;
  const cases = [[undefined, true], [9.5, true], [10.1, false], [10.5, false], [11, true]];
  for (const [hours, missed] of cases) {
    assert.equal(isMissed(hourly, hours && hours * HOUR, 10.5 * HOUR), missed, hours);
  }
  assert.deepEqual([0, 1, 7, 8, 99].map((failures) => saveRetryMs(failures, 0)), [2000, 4000, 256_000, 3e5, 3e5]);
});

Deno.test("a failed save is a problem until it has been made up, long before the next is due", async () => {
  let tries = 0;
  const ending = await endingOf("0 0 29 2 *", (end, status) => ({
    newestMs: () => Promise.resolve(undefined),
    save: () => {
      if (++tries === 1) return Promise.reject(new Error("the disk is gone"));
      const before = [...status.problems.values()];
      setTimeout(() => end([before, status.problems.size]));
      return Promise.resolve(true);
    },
  }));
  assert.deepEqual(ending, [["the snapshot failed: the disk is gone"], 0]);
});

/** Each writer is its start on the chain's clock, then how far its wall clock was ahead after each step. */
const marksOf = (...writers) =>
  writers.flatMap(([sinceMs, ...shifts]) =>
    shifts.map((shiftMs, steps) => parseClockMark(clockMarkName({ chain: "c1-1", sinceMs, steps, shiftMs })))
  );

Deno.test("a chain believes the clock that stood last, and doubts one that runs into what came after it", () => {
  const [at, now] = [100 * HOUR, 110 * HOUR];
  const cases = [
    ["no marks", [], [at], [[0, false]]],
    ["set forward", [[at, 0, 2 * HOUR]], [at + 1], [[2 * HOUR, false]]],
    ["set back", [[at, 0, -2 * HOUR]], [at + 1], [[-2 * HOUR, false]]],
    ["ahead for a while", [[at, 0, 2 * HOUR, 0]], [at + 1], [[0, false]]],
    ["it stepped into the reader's future", [[at, 0, 20 * HOUR]], [at + 1], [[0, false]]],
    ["it was always in the reader's future", [[now + HOUR, 0]], [now + HOUR], [[0, true]]],
    ["the next writer is behind", [[at, 0], [at + 2, -HOUR]], [at + 1, at + 3], [[1 - HOUR, true], [-HOUR, false]]],
    ["two writers differ a little", [[at, 0], [at + 2, -900]], [at + 1, at + 3], [[0, false], [-900, false]]],
  ];
  for (const [what, writers, times, expected] of cases) {
    const parts = settleClock(marksOf(...writers), times, now);
    assert.deepEqual(parts.map(({ shiftMs, wrong }) => [shiftMs, wrong]), expected, what);
  }
});

Deno.test("a time that the chain reports leads back to itself, whatever steps its writers' clocks took", async () => {
  const shifts = fc.array(fc.integer({ min: -3, max: 3 }).map((hours) => hours * HOUR), { minLength: 1, maxLength: 3 });
  await holds(fc.array(shifts, { minLength: 1, maxLength: 4 }), (all) => {
    const writers = all.map((steps, index) => [100 * HOUR + index * 1.5 * HOUR, ...steps]);
    const times = writers.flatMap(([sinceMs]) => [sinceMs + 1, sinceMs + 60_000]);
    const parts = settleClock(marksOf(...writers), times, 200 * HOUR);
    const walls = times.map((time) => wallTime(parts, time));
    assert.deepEqual(walls, walls.toSorted((a, b) => a - b));
    for (const [index, time] of times.entries()) {
      const own = parts.findLast(({ sinceMs }) => sinceMs <= time);
      if (!own.wrong) assert.equal(chainTime(parts, walls[index]).chainMs, time);
    }
  });
});
