import { tidyUp } from "../../sys/time.ts";

const LARGE_BYTES = 256 * 1024;
const MAX_SPARE_BUFFERS = 16;
/** Idle connections are closed this long after the busy ones, whose clients are back by then. */
export const HEAD_START_MS = 50;
// A close costs about 0.1 ms.
const CLOSES_PER_TURN = 30;
const TURN_MS = 4;
const LINGER_MS = 1000;

/** What all of a proxy's connections share. */
export class Relay {
  /** While this is set, clients' bytes wait for it. */
  gate?: Promise<void>;
  /** Clients whose link has ended, and who may still be reading their last answer. */
  lingering = 0;
  readonly #spare: Uint8Array[] = [];
  readonly #toClose: (() => void)[] = [];

  /** Closing thousands of sockets takes a while, and the clients that were closed first must be served meanwhile. */
  closeInTurn(close: () => void): void {
    if (this.#toClose.push(close) === 1) setTimeout(() => this.#closeSome(), HEAD_START_MS);
  }

  #closeSome(): void {
    for (const close of this.#toClose.splice(0, CLOSES_PER_TURN)) close();
    if (this.#toClose.length > 0) setTimeout(() => this.#closeSome(), TURN_MS);
  }

  async closeAfter(done: Promise<unknown>, client: { close(): void }): Promise<void> {
    this.lingering++;
    await tidyUp(() => done, LINGER_MS);
    this.lingering--;
    closeQuietly(client);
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
