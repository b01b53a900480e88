// How the backups that one process keeps are doing.
import { isKind } from "../core/errors.ts";
import { formatDuration } from "../core/units.ts";
import { type Logger, rateLimited } from "../sys/log.ts";

/** An election or a member's restart is no problem until it has lasted this long. */
const PASSING_MS = 60_000;
const LOG_EVERY_MS = 60_000;

/** The journal's `snapshot` is one of its own. */
type Subject = "location" | "save" | "journal" | "snapshot" | "looks" | "users";

export class BackupStatus {
  /** When the newest scheduled snapshot was taken. */
  newestMs?: number;
  /** Absent with no journal, and while another node writes it. */
  #journalCurrentAt?: number;
  readonly #problems = new Map<Subject, { why: string; from: number }>();
  readonly #log: Logger;

  constructor(log: Logger) {
    this.#log = rateLimited(log, 3, LOG_EVERY_MS);
  }

  /** Logs it too. With no `why`, the problem is over. */
  setProblem(subject: Subject, why: string | undefined, cause?: unknown): void {
    const before = this.#problems.get(subject);
    if (why === undefined) return void this.#problems.delete(subject);
    const from = performance.now() + (isKind(cause, "unavailable") ? PASSING_MS : 0);
    this.#problems.set(subject, { why, from: Math.min(from, before?.from ?? from) });
    if (cause !== undefined || why !== before?.why) this.#log[subject === "journal" ? "warn" : "error"](why);
  }

  /** The journal is this process's to write, and has nothing yet. */
  expectJournal(): void {
    this.#journalCurrentAt ??= performance.now();
  }

  standBy(): void {
    this.#journalCurrentAt = undefined;
    for (const subject of ["journal", "snapshot", "looks", "users"] as const) this.#problems.delete(subject);
  }

  /** The journal's location has every change that is older than this. */
  storedAllUntil(agoMs: number): void {
    if (!Number.isFinite(agoMs)) return;
    this.#journalCurrentAt = performance.now() - agoMs;
    this.#problems.delete("journal");
  }

  get journalLagMs(): number | undefined {
    return this.#journalCurrentAt === undefined ? undefined : performance.now() - this.#journalCurrentAt;
  }

  /** By subject, so that a change of figures in the words is no change of the problem. */
  get problems(): Map<string, string> {
    const lasting = this.#problems.entries().filter(([, { from }]) => from <= performance.now());
    const problems = new Map(lasting.map(([subject, { why }]) => [subject, why]));
    if (!problems.has("journal") && !problems.has("snapshot") && (this.journalLagMs ?? 0) > PASSING_MS) {
      problems.set("journal", `the journal is over ${formatDuration(PASSING_MS)} behind the cluster`);
    }
    return problems;
  }
}
