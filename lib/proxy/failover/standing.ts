export const STATES = ["unknown", "healthy", "silent", "down", "learner", "stranger"] as const;
export type State = typeof STATES[number];
/** States that rest on hard evidence, and need no witness. */
export type Exclusion = "down" | "learner" | "stranger";

const PASSES_TO_READMIT = 3;
const FIRST_PROBATION_MS = 1000;
const MAX_PROBATION_MS = 30_000;
const FORGIVEN_AFTER_MS = 120_000;

/** One address's probe history, and the state that follows from it. */
export class Standing {
  state: State = "unknown";
  reason = "not asked yet";
  probing = false;
  /** A client waits for the next probe. */
  wanted = false;
  probeSentAt = -Infinity;
  /** When the oldest probe since the last answer was sent. */
  silentSince?: number;
  /** For how long others had answered in this silence, before the latest election or shared stall. */
  missedMs = 0;
  /** When the last answered probe was sent. */
  provenAt = -Infinity;
  /** Its last probe ended with an error of its own, so the process runs. */
  complained = false;
  healthySince = 0;
  /** The least that its recent probes have taken. It rises slowly, so it follows distance and not jitter. */
  steadyMs = 0;
  /** How often it has stopped answering, other than under a drain mark. */
  failures = 0;
  #passes = 0;
  #relapses = 0;
  #readmitAt?: number;

  get excluded(): boolean {
    return this.state === "down" || this.state === "learner" || this.state === "stranger";
  }

  get onProbation(): boolean {
    return this.state === "silent" && this.#passes > 0;
  }

  sent(now: number): void {
    this.probing = true;
    this.wanted = false;
    this.probeSentAt = now;
    this.silentSince ??= now;
  }

  passed(now: number): void {
    this.probing = this.complained = false;
    this.silentSince = undefined;
    this.missedMs = 0;
    this.provenAt = this.probeSentAt;
    this.steadyMs = Math.min(now - this.probeSentAt, 1.25 * this.steadyMs + 1);
    if (this.state === "healthy") return;
    this.#passes++;
    this.#readmitAt ??= now + Math.min(MAX_PROBATION_MS, FIRST_PROBATION_MS * 2 ** (this.#relapses - 1));
    const readmitted = this.#relapses === 0 || (this.#passes >= PASSES_TO_READMIT && now >= this.#readmitAt);
    this.state = readmitted ? "healthy" : "silent";
    this.reason = readmitted ? "it answers" : "it answers again, and is on probation";
    this.healthySince = now;
  }

  /** A `planned` absence, under a drain mark, earns no probation: the next step of a roll needs the member at once. */
  demote(state: "silent" | Exclusion, reason: string, now: number, planned: boolean): void {
    const answered = this.state === "healthy" || this.onProbation;
    if (answered && !planned && (state === "silent" || state === "down")) this.failures++;
    if (this.state === "healthy") {
      this.#relapses = planned ? 0 : now - this.healthySince > FORGIVEN_AFTER_MS ? 1 : this.#relapses + 1;
    }
    this.state = state;
    this.reason = reason;
    this.#passes = 0;
    this.#readmitAt = undefined;
  }
}
