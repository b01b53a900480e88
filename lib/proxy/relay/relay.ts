const LARGE_BYTES = 256 * 1024;
const MAX_SPARE_BUFFERS = 16;
// A close costs about 0.1 ms. The first turn waits until the busy clients, who were closed at once, are back.
const CLOSES_PER_TURN = 30;
const FIRST_TURN_MS = 50;
const TURN_MS = 4;

/** What all of a proxy's connections share. */
export class Relay {
  /** While this is set, clients' bytes wait for it. */
  gate?: Promise<void>;
  readonly #spare: Uint8Array[] = [];
  readonly #toClose: (() => void)[] = [];

  /** Closing thousands of sockets takes a while, and the clients that were closed first must be served meanwhile. */
  closeInTurn(close: () => void): void {
    if (this.#toClose.push(close) === 1) setTimeout(() => this.#closeSome(), FIRST_TURN_MS);
  }

  #closeSome(): void {
    for (const close of this.#toClose.splice(0, CLOSES_PER_TURN)) close();
    if (this.#toClose.length > 0) setTimeout(() => this.#closeSome(), TURN_MS);
  }

  borrow(): Uint8Array {
    return this.#spare.pop() ?? new Uint8Array(LARGE_BYTES);
  }

  giveBack(buffer: Uint8Array): void {
    if (this.#spare.length < MAX_SPARE_BUFFERS) this.#spare.push(buffer);
  }
}

export function closeQuietly(stream: { close(): void }): void {
  try {
    stream.close();
  } catch { /* already closed */ }
}
