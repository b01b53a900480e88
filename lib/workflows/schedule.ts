import { Cron } from "croner";
import type { BackupStatus } from "../backup/status.ts";
import { isKind, messageOf, QuorateError } from "../core/errors.ts";
import { quote } from "../core/text.ts";
import { type Logger, rateLimited } from "../sys/log.ts";
import { backoffMs } from "../sys/retry.ts";
import { sleep } from "../sys/time.ts";

const MAX_JITTER_MS = 5000;
const SAVE_RETRY = { firstMs: 2000, capMs: 300_000 };
const QUIET_TRIES = 2;
const RECONCILE_EVERY_MS = 600_000;
const RECONCILE_RETRY_CAP_MS = 30_000;
// Timers do not follow the wall clock when it is set, so no sleep is long.
const LONGEST_SLEEP_MS = 5000;

/** The first time after the given one, in milliseconds. */
export type Schedule = (afterMs: number) => number;

/** Five fields in the node's time zone, six with seconds first, or a name such as `@daily`. */
export function parseSchedule(text: string, nowMs: number = Date.now(), flag: string = "--cron"): Schedule {
  const bad = (why: string): QuorateError =>
    new QuorateError("usage", `${flag}: ${quote(text)} is not a schedule (${why}); write it like "0 */12 * * *"`);
  const fields = text.trim().split(/\s+/);
  // croner would take a date for a single run, and a seventh field for years that run out.
  if (text.length > 200 || text.includes(":") || fields.length > 6) throw bad("it needs five fields");
  let cron: Cron;
  let first: Date | null;
  try {
    cron = new Cron(fields.join(" "));
    first = cron.nextRun(new Date(nowMs));
  } catch (error) {
    throw bad(messageOf(error).replace(/^Cron\w+: /, "").replace(/\.$/, ""));
  }
  if (!first) throw bad("that day never comes");
  return (afterMs) => cron.nextRun(new Date(afterMs))?.getTime() ?? Infinity;
}

/** Up to 5 s late, so that the nodes do not all start at once, but never by more than a tenth of the interval. */
export function nextSaveMs(schedule: Schedule, nowMs: number, random: number): number {
  const dueMs = schedule(nowMs);
  return dueMs + random * Math.min(MAX_JITTER_MS, (schedule(dueMs) - dueMs) / 10);
}

/** A snapshot that is dated in the future tells nothing of when the last one was due. */
export function isMissed(schedule: Schedule, newestMs: number | undefined, nowMs: number): boolean {
  return newestMs === undefined || newestMs > nowMs || schedule(newestMs) <= nowMs;
}

export function saveRetryMs(failures: number, random: number): number {
  return Math.min(SAVE_RETRY.firstMs * 2 ** failures, SAVE_RETRY.capMs) * (1 + 0.1 * random);
}

export function reconcileDelayMs(failures: number, random: number): number {
  return failures === 0
    ? RECONCILE_EVERY_MS * (1 + 0.05 * random)
    : backoffMs(failures - 1, random, RECONCILE_RETRY_CAP_MS);
}

export interface ScheduledJobs {
  /** Says whether it brought the catalog up to date too. */
  save(): Promise<boolean>;
  /** When the newest snapshot of this schedule was taken, if there is one. */
  newestMs(): Promise<number | undefined>;
  reconcile(): Promise<void>;
  /** Whether one of that time needs a successor now, whatever the schedule says. */
  isOutdated?(savedMs: number): boolean;
}

/** Runs until the signal aborts, and throws its reason. Jobs take turns, so saves never overlap. */
export async function runSchedule(
  schedule: Schedule,
  jobs: ScheduledJobs,
  { log, signal, status }: { log: Logger; signal: AbortSignal; status: BackupStatus },
): Promise<never> {
  let plannedAtMs = 0;
  const planSave = (): number => {
    const atMs = nextSaveMs(schedule, plannedAtMs = Date.now(), Math.random());
    log.info(`the next snapshot is at ${new Date(atMs).toISOString()}`);
    return atMs;
  };
  const sparingly = rateLimited(log, 1, RECONCILE_EVERY_MS);
  // The first turn only makes up for a save that was missed.
  let [saveAtMs, makingUp, failedSaves] = [0, true, 0];
  let reconcileAt = performance.now();
  let failures = 0;
  while (true) {
    if (performance.now() >= reconcileAt) {
      try {
        await jobs.reconcile();
        if (failures > 0) log.info("the catalog is up to date again");
        failures = 0;
      } catch (error) {
        signal.throwIfAborted();
        failures++;
        sparingly.warn("cannot reconcile the catalog; trying again", { reason: messageOf(error) });
      }
      reconcileAt = performance.now() + reconcileDelayMs(failures, Math.random());
    }
    if (Date.now() < plannedAtMs - MAX_JITTER_MS) {
      log.warn("the clock has been set back");
      saveAtMs = failedSaves > 0 ? 0 : planSave();
    }
    const outdated = !makingUp && failedSaves === 0 && jobs.isOutdated?.(status.newestMs!);
    if (outdated || Date.now() >= saveAtMs) {
      try {
        if (makingUp) status.newestMs = await jobs.newestMs();
        if (!makingUp || isMissed(schedule, status.newestMs, Date.now())) {
          const startedMs = Date.now();
          if (!await jobs.save()) reconcileAt = performance.now();
          status.newestMs = startedMs;
        }
        status.setProblem("save", undefined);
        [saveAtMs, makingUp, failedSaves] = [planSave(), false, 0];
      } catch (error) {
        signal.throwIfAborted();
        // At a boot, etcd starts after us.
        if (makingUp && failedSaves < QUIET_TRIES && isKind(error, "unavailable")) {
          saveAtMs = (plannedAtMs = Date.now()) + saveRetryMs(failedSaves++, Math.random());
          continue;
        }
        status.setProblem("save", `the snapshot failed: ${messageOf(error)}`, error);
        saveAtMs = planSave();
        // Where only the pruning failed, more tries would pile snapshots up.
        if (error instanceof QuorateError && error.details.place) [status.newestMs, makingUp] = [Date.now(), false];
        else saveAtMs = Math.min(saveAtMs, Date.now() + saveRetryMs(failedSaves++, Math.random()));
      }
    }
    await sleep(
      Math.max(0, Math.min(saveAtMs - Date.now(), reconcileAt - performance.now(), LONGEST_SLEEP_MS)),
      signal,
    );
  }
}
