import type { HandshakeEnd } from "../relay/tls-records.ts";

/** So many in a row. One may be a single call with an old certificate, or a client that was killed midway. */
const FAILURES = { refused: 2, abandoned: 3 };
const REMEMBER_MS = 60_000;
/** gRPC dials again within this. */
const RETRY_MS = 5000;

export interface Client {
  host: string;
  name: string;
}

/** Whether new connections to one address work. The probe's cannot tell: it was opened with an earlier certificate. */
export class Handshakes {
  /** Why the proxy's own last handshake failed, if it did. */
  problem?: string;
  #failures = 0;
  /**
   * The last client that failed here, and whether its host has got through to another member just after. It is
   * `excused` if the member had a fault of its own, which has been cured.
   */
  #failed?: Client & { at: number; acceptedElsewhere: boolean; excused?: boolean };
  /** It has taken a client since its last restart, with its present certificate. */
  #proven = false;
  #failingUntil = -Infinity;
  #kept = false;
  #doubtedAt?: number;

  /**
   * The proxy's own handshake got no answer, or broke off. A member that stops, freezes or moves does that too, so it
   * is a problem only if it happens again after a probe was answered. `provenAt` is when the last such probe was sent.
   */
  brokeOffAgain(provenAt: number, now: number): boolean {
    this.#doubtedAt ??= now;
    return provenAt > this.#doubtedAt;
  }

  /** The next handshake should not wait for its usual time. */
  inDoubt(now: number): boolean {
    return this.problem !== undefined || this.#doubtedAt !== undefined || this.clientsFail(now);
  }

  /** After a success, or when the member has restarted. */
  forgetOwn(): void {
    if (this.problem !== undefined && this.#failed) this.#failed.excused = true;
    this.problem = this.#doubtedAt = undefined;
  }

  /** Clients' handshakes fail there. They are steered elsewhere then, so the lack of new failures proves little. */
  clientsFail(now: number): boolean {
    return now < this.#failingUntil || (this.#kept && this.#failingUntil > -Infinity);
  }

  /** `others` are those of the other members. */
  clientEnded(end: HandshakeEnd, { host, name }: Client, others: Handshakes[], now: number): void {
    if (end !== "passed") {
      const acceptedElsewhere = this.clientsFail(now) && this.#failed!.acceptedElsewhere;
      this.#failed = { host, name, at: now, acceptedElsewhere };
      if (++this.#failures >= FAILURES[end]) this.#failingUntil = now + REMEMBER_MS;
      return;
    }
    this.forgetClients();
    this.#proven = true;
    for (const failed of others.map((other) => other.#failed)) {
      if (failed?.host === host && now - failed.at < RETRY_MS) failed.acceptedElsewhere = true;
    }
  }

  /**
   * The name of a client that this member turns away, and another accepts. The fault is the client's own if it fails
   * elsewhere too, or if this member took clients before and has not changed since.
   */
  turnsAway(others: Handshakes[], now: number): string | undefined {
    const failed = this.#failed;
    if (!failed?.acceptedElsewhere || this.#proven || !this.clientsFail(now)) return undefined;
    const failsThere = (other: Handshakes): boolean =>
      other.#failed?.host === failed.host && !other.#failed.excused &&
      Math.abs(other.#failed.at - failed.at) < REMEMBER_MS;
    return others.some(failsThere) ? undefined : failed.name;
  }

  /** The member has restarted, or shows another certificate. */
  changed(): void {
    this.#proven = false;
  }

  /** While another member is out, a failure is kept however long that takes, for the next step of a roll to see. */
  keep(kept: boolean, now: number): void {
    this.#failingUntil = this.clientsFail(now) ? now + REMEMBER_MS : -Infinity;
    this.#kept = kept;
  }

  /** After a success, or when the member has restarted or has another certificate. */
  forgetClients(): void {
    this.#failures = 0;
    this.#failingUntil = -Infinity;
  }
}
