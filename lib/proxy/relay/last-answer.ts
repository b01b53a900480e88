// An answer comes in pieces, and others may be on their way, so it is the last only after a gap.
export const GAP_MS = 25;
const MAX_KEPT_MS = 150;
// Less than the member can send before it needs a window update from the client.
const MAX_KEPT_BYTES = 16 * 1024;

/**
 * Makes a quiet moment instead of waiting for one. A client sends its next request when it has its answer, so the answer
 * is kept back until the member has finished, and the connection can then end right behind it.
 */
export class LastAnswer {
  #kept: Uint8Array[] = [];
  #bytes = 0;
  #since = 0;
  #timer?: ReturnType<typeof setTimeout>;

  /** `onGap` is called when the member has been silent for a gap. It must `take` what was kept. */
  constructor(readonly onGap: () => void) {}

  /** False if it will not keep these bytes: the caller must `take` the earlier ones, and then write them all. */
  keep(bytes: Uint8Array, isAnswer: boolean): boolean {
    if (this.#bytes === 0) this.#since = performance.now();
    const full = this.#bytes + bytes.length > MAX_KEPT_BYTES || performance.now() - this.#since > MAX_KEPT_MS;
    if (full || (this.#bytes === 0 && !isAnswer)) return false;
    this.#kept.push(bytes.slice());
    this.#bytes += bytes.length;
    clearTimeout(this.#timer);
    // The second timer lets bytes be read that arrived while this process was not running.
    this.#timer = setTimeout(() => this.#timer = setTimeout(this.onGap, 1), GAP_MS);
    return true;
  }

  take(): Uint8Array {
    clearTimeout(this.#timer);
    const all = new Uint8Array(this.#bytes);
    this.#kept.reduce((at, piece) => (all.set(piece, at), at + piece.length), 0);
    this.#kept = [];
    this.#bytes = 0;
    return all;
  }
}
