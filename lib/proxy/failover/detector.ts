import { formatDuration } from "../../core/units.ts";
import { Patience } from "./patience.ts";
import type { Exclusion, Standing } from "./standing.ts";

export interface DetectorSettings {
  probeIntervalMs: number;
  failoverAfterMs: number;
}

export const DEFAULT_SETTINGS: DetectorSettings = { probeIntervalMs: 250, failoverAfterMs: 150 };

/** An address as the detector sees it. */
export interface Subject {
  readonly standing: Standing;
  /** It carries clients, or one is being dialled. */
  readonly busy: boolean;
  readonly drained: boolean;
  /** It led the cluster when we last asked. */
  readonly leads: boolean;
  /** Since when clients have been asking it, with no answer to any of them. */
  readonly waitingSince: number | undefined;
  /** When it last answered a client. */
  readonly heardAt: number;
}

export type Outcome =
  /** `delayMs` is the member's own share of the wait, where the probe also had to connect. */
  | { kind: "answered"; term?: number; delayMs?: number }
  /** `alive` says that the member itself gave the error, as with "leader changed". */
  | { kind: "failed"; reason: string; alive?: boolean }
  | { kind: "excluded"; state: Exclusion; reason: string };

export interface Work<S> {
  probe: S[];
  /** Send their clients elsewhere. */
  cut: S[];
  /** Also end the calls that are in flight there. */
  convicted: S[];
  /** Close the connections whose unanswered request was sent in this span. */
  stranded?: { from: number; to: number };
  /** Tick again by then. */
  wakeAt: number;
}

const IDLE_INTERVAL_MS = 1000;
const RETRY_INTERVAL_MS = 250;
// etcd repeats a read's lost quorum request after 500 ms, so a follower may lag that long behind a new leader.
const NEW_LEADER_LAG_MS = 600;
const MAX_EXCUSED_LAG_MS = 2 * NEW_LEADER_LAG_MS;
const STRANDED_BY_MOVE_MS = 1000;
const MAX_SLOW_MS = 1000;
/** Longer than a slow sync, and no longer than a tuned balancer takes to give a member up. */
const CONVICTION_MS = 750;
const STALL_GRACE = 2;
const MAX_STALL_GRACE_MS = 3000;

/** The witness rule. It has no clock and does no I/O: the caller reports outcomes, ticks, and does the work. */
export class Detector<S extends Subject> {
  readonly #patience: Patience;
  #wakeAt = Infinity;
  /** Silence counts only from here: before it nobody answered, or we were not running. */
  #answeringSince = -Infinity;
  #stall = { firstAnswerAt: -Infinity, overAt: -Infinity };
  #lastProvenAt = -Infinity;
  #term?: { number: number; seenAt: number };
  #newLeader?: { at: number; settledAt: number; suspect: S | undefined };
  #stranded?: { from: number; to: number; dueAt: number };

  constructor(readonly settings: DetectorSettings) {
    this.#patience = new Patience(settings.failoverAfterMs);
  }

  /** The raft term of the latest answer. */
  get term(): number | undefined {
    return this.#term?.number;
  }

  get thresholdMs(): number {
    return this.#patience.thresholdMs;
  }

  /** A client's request that is unanswered for this long brings the next probe forward. */
  get clientPatienceMs(): number {
    return this.settings.failoverAfterMs / 5;
  }

  /** Whether its last probe passed, and the next is not long overdue. */
  answers(subject: S, now: number): boolean {
    const { standing } = subject;
    if (standing.state !== "healthy" && !standing.onProbation) return false;
    return standing.silentSince === undefined ||
      now - silenceStart(subject, standing.silentSince) < this.#patience.thresholdMs;
  }

  report(subject: S, outcome: Outcome, subjects: S[], now: number): void {
    this.#noticePause(now);
    const { standing } = subject;
    if (outcome.kind === "answered") return this.#answered(subject, outcome, subjects, now);
    standing.probing = false;
    standing.complained = outcome.kind === "failed" && outcome.alive === true;
    if (outcome.kind === "excluded") standing.demote(outcome.state, outcome.reason, now, subject.drained);
    // A healthy member keeps its state until there is a witness, and a stranger until it is vetted.
    else if (standing.state !== "healthy" && standing.state !== "stranger") {
      standing.demote("silent", outcome.reason, now, subject.drained);
    }
  }

  tick(subjects: S[], now: number): Work<S> {
    this.#noticePause(now);
    const { thresholdMs } = this.#patience;
    const work: Work<S> = { probe: [], cut: [], convicted: [], wakeAt: now + IDLE_INTERVAL_MS };
    const due = (at: number): boolean => {
      if (at > now) work.wakeAt = Math.min(work.wakeAt, at);
      return at <= now;
    };

    // Two rounds of witnesses fit into one threshold: the first shows that the cluster works, the second convicts.
    const roundMs = thresholdMs / 3;
    let witnessesWanted = false;
    for (const subject of subjects) {
      const { standing } = subject;
      if (standing.silentSince === undefined || standing.excluded) continue;
      if (standing.state !== "healthy" && !standing.onProbation && !subject.busy) continue;
      if (!due(standing.silentSince + roundMs)) continue;
      const since = this.#countsFrom(subject, standing.silentSince);
      const limitMs = Math.max(this.settings.failoverAfterMs, thresholdMs - standing.missedMs);
      const witnessed = subjects.some((other) => other !== subject && other.standing.provenAt >= since + limitMs / 2);
      const stallOverAt = standing.silentSince <= this.#stall.firstAnswerAt ? this.#stall.overAt : -Infinity;
      if (due(Math.max(since + limitMs, stallOverAt, this.#graceUntil(subject, roundMs))) && witnessed) {
        const reason = `no answer for ${formatDuration(now - standing.silentSince)} while another member answered`;
        standing.demote("silent", reason, now, subject.drained);
        work.cut.push(subject);
        // A leader that has been replaced has lost its calls.
        if (
          this.#newLeader?.suspect === subject && this.#newLeader.at > standing.silentSince ||
          due(since + CONVICTION_MS)
        ) work.convicted.push(subject);
      } else witnessesWanted = true;
    }

    const witnessEveryMs = witnessesWanted ? Math.min(roundMs, RETRY_INTERVAL_MS) : Infinity;
    for (const subject of subjects) {
      const { standing } = subject;
      if (standing.probing || !due(this.#nextProbeAt(subject, witnessEveryMs))) continue;
      standing.sent(now);
      work.probe.push(subject);
      due(now + roundMs);
    }

    if (this.#stranded && due(this.#stranded.dueAt)) {
      work.stranded = this.#stranded;
      this.#stranded = undefined;
    }
    this.#wakeAt = work.wakeAt;
    return work;
  }

  #countsFrom(subject: S, silentSince: number): number {
    return Math.max(silenceStart(subject, silentSince), this.#answeringSince);
  }

  /** Keeps what each silent member has missed so far, or elections in a row would shield it for ever. */
  #resumeCount(subjects: S[], now: number): void {
    for (const subject of subjects) {
      const { standing } = subject;
      if (standing.silentSince === undefined) continue;
      standing.missedMs += Math.max(0, this.#lastProvenAt - this.#countsFrom(subject, standing.silentSince));
    }
    this.#answeringSince = now;
  }

  /** After an election the old leader is its likely cause. It gets no extra time, unless its read may be a dropped one. */
  #graceUntil(subject: S, roundMs: number): number {
    if (!this.#newLeader) return -Infinity;
    const { at, settledAt, suspect } = this.#newLeader;
    const { complained, probing, probeSentAt, missedMs } = subject.standing;
    const sentAfterMs = probeSentAt - at;
    const excused = probing && sentAfterMs < roundMs && (complained || sentAfterMs > -roundMs);
    if ((suspect === subject && !excused) || missedMs > this.thresholdMs + MAX_EXCUSED_LAG_MS) return -Infinity;
    return Math.max(settledAt - missedMs, at + NEW_LEADER_LAG_MS + this.settings.failoverAfterMs);
  }

  #nextProbeAt({ standing, busy, waitingSince }: S, witnessEveryMs: number): number {
    if (standing.wanted) return -Infinity;
    const { probeIntervalMs } = this.settings;
    const idleMs = Math.max(probeIntervalMs, IDLE_INTERVAL_MS);
    if (standing.state === "learner" || standing.state === "stranger") return standing.probeSentAt + idleMs;
    if (standing.state === "down") return standing.probeSentAt + RETRY_INTERVAL_MS;
    const intervalMs = busy ? probeIntervalMs : standing.state === "healthy" ? idleMs : RETRY_INTERVAL_MS;
    // After "leader changed" the next probe usually passes.
    const failedMs = standing.state === "healthy" && standing.silentSince !== undefined
      ? this.clientPatienceMs
      : Infinity;
    const askedAt = waitingSince !== undefined && waitingSince > standing.probeSentAt ? waitingSince : Infinity;
    // A read waits for a probe that is under way, and so takes twice as long. That must not call for the next probe.
    return Math.min(
      standing.probeSentAt + Math.min(intervalMs, witnessEveryMs, failedMs),
      askedAt + Math.max(this.clientPatienceMs, 2.5 * standing.steadyMs),
    );
  }

  #answered(subject: S, { term, delayMs }: { term?: number; delayMs?: number }, subjects: S[], now: number): void {
    const { standing } = subject;
    const { thresholdMs } = this.#patience;
    const silentSince = standing.silentSince ?? standing.probeSentAt;
    const waitedMs = now - silentSince;
    // Nobody has answered a probe that was sent since this member fell silent.
    const endsSilence = waitedMs > thresholdMs / 2 && this.#lastProvenAt <= silentSince + thresholdMs / 6;
    const termChanged = term !== undefined && this.#term !== undefined && term !== this.#term.number &&
      (term > this.#term.number || standing.probeSentAt > this.#term.seenAt);
    const afterElection = endsSilence && waitedMs >= thresholdMs;

    if (termChanged || (afterElection && term === undefined)) {
      const suspect = afterElection ? subjects.find((other) => other.leads && other !== subject) : undefined;
      this.#newLeader = { at: now, settledAt: now + NEW_LEADER_LAG_MS + thresholdMs, suspect };
    }
    if (termChanged) {
      const waitMs = afterElection ? thresholdMs : Math.max(thresholdMs, STRANDED_BY_MOVE_MS);
      this.#stranded = { from: this.#stranded?.from ?? this.#lastProvenAt - thresholdMs, to: now, dueAt: now + waitMs };
    }
    // A wait that spans an election or a restart measures that, not the load.
    const { at: electedAt, settledAt } = this.#newLeader ?? { at: -Infinity, settledAt: -Infinity };
    if (silentSince === standing.probeSentAt && silentSince >= settledAt) {
      this.#patience.answered(delayMs ?? waitedMs, now);
    }
    if (term !== undefined && (termChanged || this.#term === undefined)) this.#term = { number: term, seenAt: now };
    if (endsSilence || termChanged) this.#resumeCount(subjects, now);
    // Only the first answer shows a new term. The others have waited for it too, or the new leader dropped their read.
    const dropped = silentSince < electedAt + thresholdMs / 3 && now < settledAt;
    const waitedForLeader = term !== undefined && (silentSince < electedAt || dropped);
    // What stalled all members, such as a large delete, takes some longer than others.
    if (endsSilence && !waitedForLeader) {
      this.#stall = { firstAnswerAt: now, overAt: now + Math.min(MAX_STALL_GRACE_MS, STALL_GRACE * waitedMs) };
    }
    standing.passed(now);
    this.#lastProvenAt = Math.max(this.#lastProvenAt, standing.provenAt);
  }

  /** When we were stopped or starved, answers may be waiting unread, so every member gets fresh time. */
  #noticePause(now: number): void {
    const lateMs = now - this.#wakeAt;
    if (lateMs <= 0) return;
    this.#wakeAt = Infinity;
    if (lateMs > this.#patience.thresholdMs / 2) {
      this.#answeringSince = now;
      if (this.#stranded) this.#stranded.dueAt = Math.max(this.#stranded.dueAt, now + this.#patience.thresholdMs);
    }
    this.#patience.delayed(lateMs);
  }
}

/** A member that still answers clients is slow, not gone. But a cut-off one answers some requests too, hence the bound. */
function silenceStart({ heardAt }: Subject, silentSince: number): number {
  return Math.max(silentSince, Math.min(heardAt, silentSince + MAX_SLOW_MS));
}
