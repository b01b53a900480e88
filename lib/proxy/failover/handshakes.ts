import type { HandshakeEnd } from "../relay/tls-records.ts";

// A client that is killed in mid-handshake abandons it too, so that takes several in a row.
const MAX_ABANDONED = 3;
const REMEMBER_MS = 60_000;

/** Whether new connections to one address work. The probe's cannot tell: it was opened with an earlier certificate. */
export class Handshakes {
  /** Why the proxy's own last handshake failed, if it did. */
  problem?: string;
  #abandoned = 0;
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
    this.problem = this.#doubtedAt = undefined;
  }

  /** Clients' handshakes fail there. They are steered elsewhere then, so the lack of new failures proves little. */
  clientsFail(now: number): boolean {
    return now < this.#failingUntil || (this.#kept && this.#failingUntil > -Infinity);
  }

  clientEnded(end: HandshakeEnd, now: number): void {
    if (end === "passed") this.forgetClients();
    else if (end === "refused" || ++this.#abandoned >= MAX_ABANDONED) this.#failingUntil = now + REMEMBER_MS;
  }

  /** While another member is out, a failure is kept however long that takes, for the next step of a roll to see. */
  keep(kept: boolean, now: number): void {
    this.#failingUntil = this.clientsFail(now) ? now + REMEMBER_MS : -Infinity;
    this.#kept = kept;
  }

  /** After a success, or when the member has restarted or has another certificate. */
  forgetClients(): void {
    this.#abandoned = 0;
    this.#failingUntil = -Infinity;
  }
}
