import { FLAG, FRAME, FrameReader, GOAWAY, PING, PREFACE, resetFrame } from "./frames.ts";

/** With more open at once, a connection is relayed like one that cannot be read. */
export const MAX_STREAMS = 50_000;

interface Stream {
  /** When the client ended its side. It leaves that of a watch or a keep-alive open. */
  sentAt?: number;
  answered: boolean;
  /** When the client sent its oldest message since the member's last. */
  askedAt?: number;
}

/** The calls on one HTTP/2 connection, and our goodbye on it. It has no clock and does no I/O. */
export class Calls {
  /** The bytes are not HTTP/2, or we have lost track of them. */
  unreadable = false;
  /** Whether the last bytes that it was given, from either side, held part of a request or an answer. */
  carriedMessage = false;
  /** The member has sent its settings, before which nothing else may come. */
  settled = false;
  readonly #client = new FrameReader();
  readonly #member = new FrameReader();
  readonly #streams = new Map<number, Stream>();
  #prefaceBytes = 0;
  #lastStream = 0;
  #memberSaidGoodbye = false;
  #goodbyeDue = false;
  /** Open streams are to be reset: the answered ones, and those that have waited since this time. */
  #resetting?: { askedBy: number };
  #pings = 0;
  #acks = 0;
  /** Pings are acknowledged in order, so a count finds the answer to ours. */
  #ourPing = Infinity;

  /** The client has shown that it speaks HTTP/2. */
  get readable(): boolean {
    return this.#prefaceBytes === PREFACE.length && !this.unreadable;
  }

  /** The client has read our goodbye, so it begins no more calls, and only watches and keep-alives remain. */
  get finished(): boolean {
    return this.#acks >= this.#ourPing && !this.#member.inHeaderBlock &&
      this.#streams.values().every(({ sentAt, answered }) => answered && sentAt === undefined);
  }

  /** Whether a call that was sent in this span has had no answer. */
  waits(from: number, to: number): boolean {
    return this.#streams.values().some((stream) => isWaiting(stream, from, to));
  }

  /** Whether a message that was sent on an open stream in this span, such as a lease's renewal, has had no reply. */
  streamWaits(from: number, to: number): boolean {
    return this.#streams.values().some(({ sentAt, askedAt }) =>
      sentAt === undefined && askedAt! >= from && askedAt! <= to
    );
  }

  /**
   * Has the goodbye end the watches and keep-alives too, so that the client opens them elsewhere while its calls finish.
   * A stream with no answer yet may be a write that is still being sent. It is ended only if it has waited since
   * `askedBy`, and so that the client does not send it again.
   */
  endStreams(askedBy: number = -Infinity): void {
    this.#resetting = { askedBy: Math.max(askedBy, this.#resetting?.askedBy ?? -Infinity) };
  }

  /** Those calls no longer keep the connection from being `finished`. */
  abandon(from: number, to: number): void {
    for (const [id, stream] of this.#streams) if (isWaiting(stream, from, to)) this.#streams.delete(id);
  }

  fromClient(bytes: Uint8Array, now: number): void {
    this.carriedMessage = false;
    let at = 0;
    for (; this.#prefaceBytes < PREFACE.length && at < bytes.length; at++) {
      if (bytes[at] !== PREFACE[this.#prefaceBytes++]) return void (this.unreadable = true);
    }
    while (at < bytes.length && !this.unreadable) {
      at = this.#advance(this.#client, bytes, at);
      if (this.#client.betweenFrames) this.#clientSent(this.#client, now);
    }
  }

  /** Gives what to pass on: these bytes, with the goodbye between two of their frames if it is due. */
  fromMember(bytes: Uint8Array): Uint8Array {
    this.carriedMessage = false;
    let result = bytes;
    for (let at = 0; at < bytes.length;) {
      at = this.#advance(this.#member, bytes, at);
      if (this.#member.betweenFrames) this.#memberSent(this.#member);
      const goodbye = this.#goodbyeDue && this.goodbye();
      if (!goodbye) continue;
      result = new Uint8Array(bytes.length + goodbye.length);
      result.set(bytes.subarray(0, at));
      result.set(goodbye, at);
      result.set(bytes.subarray(at), at + goodbye.length);
    }
    return result;
  }

  /** Gives the bytes to send to the client now. If they cannot go here, `fromMember` puts them at the next place. */
  goodbye(): Uint8Array | undefined {
    if (this.#ourPing !== Infinity && !this.#resetting) return undefined;
    this.#goodbyeDue = !(this.readable && this.settled && this.#member.betweenFrames && !this.#member.inHeaderBlock);
    if (this.#goodbyeDue) return undefined;
    const frames: number[][] = [];
    if (this.#ourPing === Infinity) {
      this.#ourPing = ++this.#pings;
      // A second GOAWAY may not name a higher stream than the first.
      frames.push(this.#memberSaidGoodbye ? [] : GOAWAY, PING);
    }
    for (const [id, { sentAt, answered, askedAt }] of this.#resetting ? this.#streams : []) {
      if (sentAt !== undefined || !(answered || askedAt! <= this.#resetting!.askedBy)) continue;
      frames.push(resetFrame(id, answered ? "refused" : "internal"));
      this.#streams.delete(id);
    }
    this.#resetting = undefined;
    return frames.length > 0 ? Uint8Array.from(frames.flat()) : undefined;
  }

  #advance(reader: FrameReader, bytes: Uint8Array, at: number): number {
    const end = reader.advance(bytes, at);
    this.carriedMessage ||= reader.type === FRAME.data || reader.type === FRAME.headers;
    return end;
  }

  #clientSent({ type, flags, stream: id }: FrameReader, now: number): void {
    if (type === FRAME.ping && flags & FLAG.ack) this.#acks++;
    if (type === FRAME.reset) this.#streams.delete(id);
    if (type === FRAME.headers && id > this.#lastStream) {
      this.#lastStream = id;
      this.#streams.set(id, { sentAt: undefined, answered: false, askedAt: undefined });
      this.unreadable = this.#streams.size > MAX_STREAMS;
    }
    const stream = (type === FRAME.data || type === FRAME.headers) && this.#streams.get(id);
    if (stream && flags & FLAG.endStream) stream.sentAt = now;
    else if (stream && type === FRAME.data) stream.askedAt ??= now;
  }

  #memberSent({ type, flags, stream: id }: FrameReader): void {
    if (type === FRAME.settings) this.settled = true;
    if (type === FRAME.goAway) this.#memberSaidGoodbye = true;
    if (type === FRAME.ping && !(flags & FLAG.ack)) this.#pings++;
    if (type === FRAME.reset || endsStream(type, flags)) this.#streams.delete(id);
    const stream = (type === FRAME.data || type === FRAME.headers) && this.#streams.get(id);
    if (stream && type === FRAME.headers) stream.answered = true;
    else if (stream) stream.askedAt = undefined;
  }
}

function endsStream(type: number, flags: number): boolean {
  return (type === FRAME.data || type === FRAME.headers) && (flags & FLAG.endStream) !== 0;
}

function isWaiting({ sentAt, answered }: Stream, from: number, to: number): boolean {
  return !answered && sentAt !== undefined && sentAt >= from && sentAt <= to;
}
