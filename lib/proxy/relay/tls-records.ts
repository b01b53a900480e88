// What the sizes of TLS records suggest. These guesses decide when a connection is closed, never what it carries.
const HANDSHAKE = 22;
const APPLICATION_DATA = 23;
const RECORD_HEADER_BYTES = 5;
const MAX_CONTROL_BYTES = 160;
// HTTP/2's control frames, alone or as gRPC batches them.
const CONTROL_FRAME_BYTES = new Set([9, 13, 17, 26, 30, 34, 47]);
const SESSION_ID_AT = 43;
const TLS_13_SUITE = 0x13;
// An encrypted alert takes 24 bytes, and a change of cipher before it 6. No step of a handshake is that short.
const MAX_ALERT_BYTES = 30;

export function beginsTls(bytes: Uint8Array): boolean {
  return bytes[0] === HANDSHAKE && bytes[1] === 3;
}

/** What TLS adds to each record. It must be known: a lease's renewal under 1.3 is as long as a ping under 1.2. */
export function recordOverhead(serverHello: Uint8Array): number {
  const suite = serverHello[SESSION_ID_AT + 1 + serverHello[SESSION_ID_AT]] ?? TLS_13_SUITE;
  return suite === TLS_13_SUITE ? 17 : 24;
}

/** Whether these records seem to hold only HTTP/2's pings and window updates, and so neither a request nor an answer. */
export function isControlFrames(bytes: Uint8Array, overhead: number): boolean {
  if (bytes.length > MAX_CONTROL_BYTES) return false;
  let at = 0;
  while (at < bytes.length) {
    const size = bytes[at + 3] << 8 | bytes[at + 4];
    if (bytes[at] !== APPLICATION_DATA || bytes[at + 1] !== 3 || !CONTROL_FRAME_BYTES.has(size - overhead)) {
      return false;
    }
    at += RECORD_HEADER_BYTES + size;
  }
  return at === bytes.length;
}

/** `refused`: one side sent an alert. `abandoned`: the connection just ended. */
export type HandshakeEnd = "passed" | "refused" | "abandoned";

/** Follows a handshake by its four turns: the two hellos, the client's proof, and the member's acceptance of it. */
export class HandshakeTurns {
  readonly #bytes: number[] = [0];

  /** True once the handshake has passed. */
  note(fromClient: boolean, length: number): boolean {
    const turns = this.#bytes;
    if (fromClient !== (turns.length % 2 === 1)) turns.push(0);
    turns[turns.length - 1] += length;
    return turns.length >= 4 && !fromClient && turns.at(-1)! > MAX_ALERT_BYTES;
  }

  /** What an end at this point means. Before the member's hello it says nothing about certificates. */
  get end(): HandshakeEnd | undefined {
    if (this.#bytes.length < 2) return undefined;
    return this.#bytes.slice(1).some((bytes) => bytes <= MAX_ALERT_BYTES) ? "refused" : "abandoned";
  }
}
