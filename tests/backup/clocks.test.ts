import assert from "node:assert/strict";
import { timeInName } from "../../lib/backup/format/names.ts";
import { parseSchedule, runSchedule } from "../../lib/daemon/schedule.ts";
import { silentLogger } from "../../lib/sys/log.ts";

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

Deno.test("a schedule goes on when a clock that was ahead is corrected", async () => {
  const { now } = Date;
  const stop = new AbortController();
  const jobs = {
    reconcile: () => Promise.resolve(void (Date.now = now)),
    save: () => (stop.abort("saved"), Promise.resolve(true)),
  };
  const giveUp = setTimeout(() => stop.abort("no save"), 60_000);
  Date.now = () => now() + 86_400_000;
  const ending = await runSchedule(parseSchedule("* * * * * *"), jobs, silentLogger, stop.signal).catch(String);
  clearTimeout(giveUp);
  assert.equal(ending, "saved");
});
