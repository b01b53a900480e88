import type { ByteStream } from "../../net/route.ts";
import { writeAll } from "../../sys/files.ts";
import type { Caller } from "./caller.ts";
import { Calls } from "./calls.ts";
import { LastAnswer } from "./last-answer.ts";
import { closeQuietly, type Relay } from "./relay.ts";
import { beginsTls, type HandshakeEnd, HandshakeTurns, isControlFrames, recordOverhead } from "./tls-records.ts";
import { Unanswered } from "./unanswered.ts";

// A pending read holds its buffer, so a large one is borrowed only after a full read, when more is waiting.
const SMALL_BYTES = 1024;
// That takes two reads and two writes, so a connection that often needs it gets a larger buffer of its own.
const BUSY_BYTES = 16 * 1024;
const BUSY_AFTER_LOANS = 100;
// Pieces of one message follow each other more closely than this.
const SAME_MESSAGE_MS = 2;
/** A connection whose requests overlapped within this time is taken to have many callers. */
export const OVERLAP_MEMORY_MS = 1000;

export interface LinkOwner {
  asked(now: number): void;
  answered(now: number): void;
  handshakeEnded(end: HandshakeEnd, client: Caller): void;
  closed(link: Link): void;
}

/** One client joined to one member, for good. It owns both sockets. */
export class Link {
  readonly openedAt: number = performance.now();
  /** When a request or an answer last passed. */
  activeAt: number = this.openedAt;
  /** When it last seemed to carry several requests at once, where its calls cannot be read. */
  overlappedAt = -Infinity;
  /** TLS passes through it. Not known until the client has spoken. */
  encrypted?: boolean;
  /** While this is set, answers are kept back briefly, and it is called as one is passed on. */
  onLastAnswer?: () => void;
  /** It has been told to go, and is closed once its calls have ended. */
  dismissed = false;
  #calls? = new Calls();
  /** For where the calls cannot be read. */
  readonly #unanswered = new Unanswered();
  #handshake?: HandshakeTurns;
  /** Known from the member's hello, where TLS passes through. */
  #recordOverhead?: number;
  #lastAnswer?: LastAnswer;
  /** The last write to the client. Each waits for the one before. */
  #sent: Promise<void> = Promise.resolve();
  #unsent = 0;
  #lingers = false;
  readonly #clientEnded: Promise<void>;
  #directionsOpen = 2;

  constructor(
    readonly client: ByteStream,
    readonly member: ByteStream,
    readonly owner: LinkOwner,
    readonly relay: Relay,
    readonly caller: Caller,
  ) {
    this.#clientEnded = this.#pump(
      client,
      member,
      (bytes) => relay.gate?.then(() => this.#toMember(bytes)) ?? this.#toMember(bytes),
    );
    this.#pump(member, client, (bytes) => this.#toClient(bytes));
  }

  get closed(): boolean {
    return this.#directionsOpen <= 0;
  }

  /** The client has not yet taken all that is meant for it. */
  get sending(): boolean {
    return this.#unsent > 0;
  }

  /** Only where the bytes are HTTP/2 that we can read. */
  get calls(): Calls | undefined {
    return this.#calls?.readable ? this.#calls : undefined;
  }

  /** Whether a request that went out in this span has no answer yet. It is a guess where there are no `calls`. */
  waits(from: number = -Infinity, to: number = Infinity): boolean {
    return this.calls?.waits(from, to) ?? this.#unanswered.within(from, to);
  }

  /** Its close is to be a FIN behind the last write. A closed socket is only dropped some turns of the event loop later. */
  endWithFin(): void {
    this.#lingers = true;
  }

  /** Tells an HTTP/2 client, once, to take its next calls to a new connection. */
  sayGoodbye(): void {
    this.#lingers = true;
    const goodbye = this.calls?.goodbye();
    if (goodbye) this.#sendAside(goodbye);
  }

  /** A goodbye that also ends its watches and keep-alives, and fails no call. Only where there are `calls`. */
  dismiss(askedBy?: number): void {
    this.dismissed = true;
    this.calls?.endStreams(askedBy);
    this.sayGoodbye();
    this.#closeIfFinished();
  }

  #closeIfFinished(): void {
    if (this.calls?.finished && !this.sending) this.close();
  }

  /** Nothing more is forwarded, even if the sockets must wait for their turn. What was kept back is still delivered. */
  close(atOnce: boolean = true): void {
    if (this.closed) return;
    this.#passKept();
    this.#directionsOpen = 0;
    this.owner.closed(this);
    if (atOnce) this.#closeSockets();
    else this.relay.closeInTurn(() => this.#closeSockets());
  }

  #closeSockets(): void {
    if (this.#lingers) {
      // A client acknowledges an answer as it reads it. A closed socket would meet that with a reset, and lose the rest.
      const sent = this.#sent.then(() => this.client.closeWrite());
      this.relay.closeAfter(Promise.all([sent, this.#clientEnded]), this.client);
    } else closeQuietly(this.client);
    closeQuietly(this.member);
  }

  /** No read until the last one is written out: that is the back-pressure. */
  async #pump(from: ByteStream, to: ByteStream, forward: (bytes: Uint8Array) => Promise<void> | void): Promise<void> {
    let own = new Uint8Array(SMALL_BYTES);
    let buffer: Uint8Array = own;
    let loans = 0;
    try {
      for (let length = await from.read(buffer); length !== null; length = await from.read(buffer)) {
        if (this.closed && this.#lingers) continue;
        // A client that speaks does not wait for its turn to be closed.
        if (this.closed) return this.#closeSockets();
        await forward(buffer.subarray(0, length));
        if (length === buffer.length) buffer = buffer === own ? this.relay.borrow() : buffer;
        else if (buffer !== own) {
          this.relay.giveBack(buffer);
          if (++loans === BUSY_AFTER_LOANS) own = new Uint8Array(BUSY_BYTES);
          buffer = own;
        }
      }
      if (to === this.client) {
        this.#passKept();
        await this.#sent;
      }
      if (this.closed) return;
      if (this.#directionsOpen === 1) return this.#end();
      this.#directionsOpen--;
      await to.closeWrite();
    } catch {
      // A reset, or our own cut: either way the connection is over.
      this.#end();
    }
  }

  #end(): void {
    const end = !this.closed && this.#handshake?.end;
    if (end) this.owner.handshakeEnded(end, this.caller);
    this.close();
  }

  #toMember(bytes: Uint8Array): Promise<void> | void {
    if (this.closed) return;
    // The bytes go first, so the bookkeeping adds nothing to the round trip.
    const writing = writeAll(this.member, bytes);
    if (this.encrypted === undefined && (this.encrypted = beginsTls(bytes))) this.#handshake = new HandshakeTurns();
    this.#calls?.fromClient(bytes, performance.now());
    if (this.#calls?.unreadable) this.#calls = undefined;
    this.#note(true, bytes);
    return this.dismissed ? writing.then(() => this.#closeIfFinished()) : writing;
  }

  #toClient(received: Uint8Array): Promise<void> | void {
    const bytes = this.#calls?.fromMember(received) ?? received;
    const isAnswer = this.#note(false, bytes);
    if (this.onLastAnswer && !this.calls) {
      this.#lingers = true;
      this.#lastAnswer ??= new LastAnswer(() => void (this.#passKept(), this.onLastAnswer?.()));
      if (this.#lastAnswer.keep(bytes, isAnswer)) return;
    }
    this.#passKept();
    // The client would be gone once it has read the member's alert.
    if (this.#handshake?.end === "refused") return this.caller.identify().then(() => this.#send(bytes));
    return this.#send(bytes);
  }

  #passKept(): void {
    if (this.#lastAnswer) this.#sendAside(this.#lastAnswer.take());
    this.#lastAnswer = undefined;
  }

  #send(bytes: Uint8Array): Promise<void> {
    return this.#sent = this.#sendInTurn(bytes);
  }

  async #sendInTurn(bytes: Uint8Array): Promise<void> {
    try {
      if (this.#unsent++ > 0) await this.#sent;
      await writeAll(this.client, bytes);
    } finally {
      this.#unsent--;
      if (this.dismissed) this.#closeIfFinished();
    }
  }

  #sendAside(bytes: Uint8Array): void {
    this.#send(bytes).catch(() => this.close());
  }

  /** Says whether the bytes are part of a request or an answer. */
  #note(fromClient: boolean, bytes: Uint8Array): boolean {
    if (this.#handshake?.note(fromClient, bytes.length)) {
      this.#handshake = undefined;
      this.owner.handshakeEnded("passed", this.caller);
    }
    if (this.encrypted && !fromClient) this.#recordOverhead ??= recordOverhead(bytes);
    const { calls } = this;
    if (calls ? !calls.carriedMessage : this.#recordOverhead && isControlFrames(bytes, this.#recordOverhead)) {
      return false;
    }
    const now = performance.now();
    if (!calls && fromClient === this.#unanswered.any && now - this.activeAt > SAME_MESSAGE_MS) {
      this.overlappedAt = now;
    }
    this.activeAt = now;
    if (fromClient) {
      this.#unanswered.asked(now);
      this.owner.asked(now);
    } else {
      this.#unanswered.clear();
      this.owner.answered(now);
    }
    return true;
  }
}
