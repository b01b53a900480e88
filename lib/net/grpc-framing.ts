import { Buffer } from "node:buffer";

const HEADER_BYTES = 5;
const MAX_MESSAGE_BYTES = 1024 ** 3;

/** One gRPC message on the wire: a "not compressed" byte, the length, the bytes. */
export function frame(message: Uint8Array): Buffer<ArrayBuffer> {
  const framed = Buffer.alloc(HEADER_BYTES + message.length);
  framed.writeUInt32BE(message.length, 1);
  framed.set(message, HEADER_BYTES);
  return framed;
}

/** Cuts a byte stream into gRPC messages, copying each at most once. */
export class Deframer {
  #target: Buffer = Buffer.alloc(HEADER_BYTES);
  #filled = 0;
  #inBody = false;

  /** Whether the bytes so far end inside a message. */
  get incomplete(): boolean {
    return this.#inBody || this.#filled > 0;
  }

  push(chunk: Buffer): Buffer[] {
    const messages: Buffer[] = [];
    let offset = 0;
    while (offset < chunk.length || this.#filled === this.#target.length) {
      const copied = chunk.copy(this.#target, this.#filled, offset);
      offset += copied;
      this.#filled += copied;
      if (this.#filled < this.#target.length) break;
      if (this.#inBody) messages.push(this.#target);
      this.#target = Buffer.allocUnsafe(this.#inBody ? HEADER_BYTES : bodyLength(this.#target));
      this.#filled = 0;
      this.#inBody = !this.#inBody;
    }
    return messages;
  }
}

function bodyLength(header: Buffer): number {
  const length = header.readUInt32BE(1);
  if (header[0] !== 0 || length > MAX_MESSAGE_BYTES) throw new Error("the reply is not gRPC, or is over 1 GiB");
  return length;
}
