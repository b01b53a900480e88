import type { ByteStream } from "../../net/route.ts";
import { writeAll } from "../../sys/files.ts";
import { isControlFrames } from "./control-frames.ts";
import { LastAnswer } from "./last-answer.ts";

// A pending read holds its buffer, so an idle connection gets a small one, and borrows a large one for bulk.
const SMALL_BYTES = 1024;
const LARGE_BYTES = 256 * 1024;
const FLOWING_BYTES = 16 * 1024;
const MAX_SPARE_BUFFERS = 16;
// Pieces of one message follow each other more closely than this.
const SAME_MESSAGE_MS = 2;
const LINGER_MS = 1000;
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

export interface LinkOwner {
  asked(now: number): void;
  answered(now: number): void;
  closed(link: Link): void;
}

/** One client joined to one member, for good. It owns both sockets. */
export class Link {
  readonly openedAt: number = performance.now();
  /** When the oldest request since the member's last answer went out. */
  waitingSince?: number;
  /** When a request or an answer last passed. */
  activeAt: number = this.openedAt;
  /** When it last seemed to carry several requests at once. */
  overlappedAt = -Infinity;
  /** While this is set, answers are kept back briefly, and it is called right after one has been passed on. */
  onLastAnswer?: () => void;
  #lastAnswer?: LastAnswer;
  #directionsOpen = 2;

  constructor(
    readonly client: ByteStream,
    readonly member: ByteStream,
    readonly owner: LinkOwner,
    readonly relay: Relay,
  ) {
    this.#pump(client, member, true);
    this.#pump(member, client, false);
  }

  get closed(): boolean {
    return this.#directionsOpen <= 0;
  }

  /** Whether the client seems to have the answer to every request. */
  get settled(): boolean {
    return this.waitingSince === undefined && (this.#lastAnswer?.empty ?? true);
  }

  /** Nothing passes from now on, even if the sockets must wait for their turn. */
  close(atOnce: boolean = true): void {
    if (this.closed) return;
    this.#directionsOpen = 0;
    this.owner.closed(this);
    if (atOnce) this.#closeSockets();
    else this.relay.closeInTurn(() => this.#closeSockets());
  }

  #closeSockets(): void {
    if (this.onLastAnswer) {
      // A client acknowledges an answer as it reads it. A closed socket would meet that with a reset, and lose the rest.
      this.client.closeWrite().catch(() => {});
      setTimeout(() => closeQuietly(this.client), LINGER_MS);
    } else closeQuietly(this.client);
    closeQuietly(this.member);
  }

  /** No read until the last one is written out: that is the back-pressure. */
  async #pump(from: ByteStream, to: ByteStream, fromClient: boolean): Promise<void> {
    const small = new Uint8Array(SMALL_BYTES);
    let buffer: Uint8Array = small;
    try {
      for (let length = await from.read(buffer); length !== null; length = await from.read(buffer)) {
        if (fromClient && this.relay.gate) await this.relay.gate;
        // A client that speaks does not wait for its turn to be closed.
        if (this.closed) return this.onLastAnswer ? undefined : this.#closeSockets();
        if (!fromClient && (this.onLastAnswer || this.#lastAnswer) && await this.#keptBack(buffer, length)) continue;
        let writing = to.write(buffer.subarray(0, length));
        // The bytes are already on their way, so the bookkeeping adds nothing to the round trip.
        const counts = !isControlFrames(buffer, length);
        if (counts) this.#note(fromClient);
        for (let sent = await writing; sent < length; sent += await writing) {
          writing = to.write(buffer.subarray(sent, length));
        }
        if (buffer === small) {
          if (length === SMALL_BYTES) buffer = this.relay.borrow();
        } else if (length < FLOWING_BYTES) {
          this.relay.giveBack(buffer);
          buffer = small;
        }
      }
      if (!fromClient && this.#lastAnswer) await this.#lastAnswer.flush();
      if (this.closed) return;
      if (this.#directionsOpen === 1) return this.close();
      this.#directionsOpen--;
      await to.closeWrite();
    } catch {
      // A reset, or our own cut: either way the connection is over.
      this.close();
    }
  }

  async #keptBack(buffer: Uint8Array, length: number): Promise<boolean> {
    const last = this.#lastAnswer ??= new LastAnswer({
      write: (bytes) => writeAll(this.client, bytes),
      onFlushed: () => this.onLastAnswer?.(),
    });
    const isAnswer = !isControlFrames(buffer, length);
    if (this.onLastAnswer && last.keep(buffer.subarray(0, length), isAnswer)) {
      if (isAnswer) this.#note(false);
      return true;
    }
    await last.flush();
    this.#lastAnswer = undefined;
    return false;
  }

  #note(fromClient: boolean): void {
    const now = performance.now();
    if (fromClient === (this.waitingSince !== undefined) && now - this.activeAt > SAME_MESSAGE_MS) {
      this.overlappedAt = now;
    }
    this.activeAt = now;
    if (fromClient) {
      this.waitingSince ??= now;
      this.owner.asked(now);
    } else {
      this.waitingSince = undefined;
      this.owner.answered(now);
    }
  }
}

export function closeQuietly(stream: { close(): void }): void {
  try {
    stream.close();
  } catch { /* already closed */ }
}
