// HTTP/2's framing (RFC 9113), as far as the 9-byte headers tell it. No payload is kept or decoded.
export const FRAME_HEADER_BYTES = 9;
export const FRAME = {
  data: 0,
  headers: 1,
  reset: 3,
  settings: 4,
  pushPromise: 5,
  ping: 6,
  goAway: 7,
  windowUpdate: 8,
  continuation: 9,
} as const;
export const FLAG = { endStream: 1, ack: 1, endHeaders: 4 } as const;
export const PREFACE: Uint8Array = new TextEncoder().encode("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n");

/** With the highest stream ID: a lower one would have the client resend a write that we may have forwarded. */
export const GOAWAY: number[] = [0, 0, 8, FRAME.goAway, 0, 0, 0, 0, 0, 0x7f, 0xff, 0xff, 0xff, 0, 0, 0, 0];
export const PING: number[] = [0, 0, 8, FRAME.ping, 0, 0, 0, 0, 0, ...new TextEncoder().encode("quorate!")];

/** gRPC sends a call again that was `refused`, and reports one that ended as `internal` to its caller. */
const RESET_CODES = { internal: 2, refused: 7 } as const;

export function resetFrame(stream: number, code: keyof typeof RESET_CODES): number[] {
  const id = [24, 16, 8, 0].map((shift) => stream >>> shift & 0xff);
  return [0, 0, 4, FRAME.reset, 0, ...id, 0, 0, 0, RESET_CODES[code]];
}

/** Follows one direction of a connection, however its bytes are divided. Any bytes are frames to it. */
export class FrameReader {
  /** Of the frame that is being read, or else of the last one. */
  type = -1;
  flags = 0;
  stream = 0;
  /** A header block has begun, and its last frame has not ended. */
  inHeaderBlock = false;
  #headerBytes = 0;
  #payloadBytes = 0;

  get betweenFrames(): boolean {
    return this.#headerBytes === 0;
  }

  /** Reads from `at` to the end of a frame or of the bytes, and gives that position. */
  advance(bytes: Uint8Array, at: number): number {
    while (this.#headerBytes < FRAME_HEADER_BYTES) {
      if (at === bytes.length) return at;
      const byte = bytes[at++];
      const index = this.#headerBytes++;
      if (index < 3) this.#payloadBytes = this.#payloadBytes << 8 | byte;
      else if (index === 3) this.type = byte;
      else if (index === 4) this.flags = byte;
      else this.stream = index === 5 ? byte & 0x7f : this.stream << 8 | byte;
    }
    const skipped = Math.min(this.#payloadBytes, bytes.length - at);
    this.#payloadBytes -= skipped;
    if (this.#payloadBytes === 0) {
      this.#headerBytes = 0;
      if (this.type === FRAME.headers || this.type === FRAME.pushPromise || this.type === FRAME.continuation) {
        this.inHeaderBlock = (this.flags & FLAG.endHeaders) === 0;
      }
    }
    return at + skipped;
  }
}
