import { memberLabel } from "../../core/member.ts";
import { formatDuration } from "../../core/units.ts";
import { meanMs, mostlyOverMs, type Timings } from "../../etcd/metrics-page.ts";
import { found } from "../finding.ts";
import { type Evidence, type Suspicion, watchedMembers } from "./evidence.ts";

// A sound disk syncs in under 10 ms. At 100 ms, etcd's default heartbeat, the leader starts to miss beats.
const SLOW_SYNC_MS = 100;
const SLOW_COMMIT_MS = 250;
const FIRST_SYNC_MS = 3000;
const FEWEST = 3;

export function suspectDisks(evidence: Evidence): Suspicion {
  const { view } = evidence;
  const watched = watchedMembers(evidence);
  const findings = watched.flatMap(({ member, last: { leads }, vitals: { syncs, commits } }) => {
    const [work, timings] = isSlow(syncs, SLOW_SYNC_MS, FEWEST)
      ? ["sync its log", syncs]
      : isSlow(commits, SLOW_COMMIT_MS, FEWEST)
      ? ["commit its database", commits]
      : [];
    if (!timings) return [];
    const move = leads && view.members.length > 1
      ? 'move the leadership with "quorate leader --move-to MEMBER"; then '
      : "";
    return found(
      `the disk of ${memberLabel(member)}${leads ? ", the leader," : ""} is slow: ` +
        `it takes ${formatDuration(meanMs(timings)!)} to ${work}`,
      `${move}look for what else uses that disk, or give etcd a faster one`,
      member.id,
    );
  });
  const unsure = watched.some(({ member, last, vitals: { syncs, commits, elapsedMs } }) =>
    // Its first sync may still be under way. With --unsafe-no-fsync it counts one only for a new log file.
    (member.up && last.syncs.count > 1 && syncs.count === 0 && elapsedMs < FIRST_SYNC_MS) ||
    isSlow(syncs, SLOW_SYNC_MS, 1) || isSlow(commits, SLOW_COMMIT_MS, 1)
  );
  return { findings, unsure };
}

/** One stall raises the mean too, so most must have been slow. etcd's buckets double, hence the half. */
function isSlow(timings: Timings, limitMs: number, fewest: number): boolean {
  return timings.count >= fewest && meanMs(timings)! >= limitMs && mostlyOverMs(timings) >= limitMs / 2;
}
