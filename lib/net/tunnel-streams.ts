// Node's sockets and the relay's byte streams, each as the other.
import type { Socket } from "node:net";
import { Duplex } from "node:stream";
import { writeAll } from "../sys/files.ts";
import type { ByteStream } from "./route.ts";

const CHUNK_BYTES = 64 * 1024;

/** Gives `early` to the first reads. */
export function withEarlyBytes(
  stream: ByteStream,
  early: Iterator<Uint8Array> | AsyncIterator<Uint8Array>,
): ByteStream {
  const readEarly = readerOf(early);
  const joined: ByteStream = {
    read: async (buffer) => await readEarly(buffer) ?? (joined.read = (buffer) => stream.read(buffer))(buffer),
    write: (bytes) => stream.write(bytes),
    closeWrite: () => stream.closeWrite(),
    close: () => stream.close(),
  };
  return joined;
}

/** A `read` that hands out these chunks, in pieces where the caller's buffer is smaller. */
export function readerOf(chunks: Iterator<Uint8Array> | AsyncIterator<Uint8Array>): ByteStream["read"] {
  let pending: Uint8Array | undefined;
  return async (buffer) => {
    pending ??= (await chunks.next()).value;
    if (!pending) return null;
    const part = pending.subarray(0, buffer.length);
    buffer.set(part);
    pending = part.length < pending.length ? pending.subarray(part.length) : undefined;
    return part.length;
  };
}

export function streamOver(socket: Socket): ByteStream {
  socket.allowHalfOpen = true;
  return {
    read: readerOf(socket.iterator({ destroyOnReturn: false })),
    // A copy, because the caller reuses its buffer.
    write: (bytes) =>
      new Promise((resolve, reject) =>
        socket.write(new Uint8Array(bytes), (error) => error ? reject(error) : resolve(bytes.length))
      ),
    closeWrite: () => Promise.resolve(void socket.end()),
    close: () => void socket.destroy(),
  };
}

/** Enough of a socket for TLS and HTTP to run over it. */
export function socketOver(stream: ByteStream): Socket {
  const buffer = new Uint8Array(CHUNK_BYTES);
  const duplex = new Duplex({
    allowHalfOpen: false,
    read(): void {
      stream.read(buffer).then(
        (count) => duplex.push(count === null ? null : buffer.slice(0, count)),
        (error) => duplex.destroy(error),
      );
    },
    write: (chunk, _encoding, done) => void writeAll(stream, chunk).then(() => done(), done),
    final: (done) => void stream.closeWrite().then(() => done(), done),
    destroy(error, done): void {
      stream.close();
      done(error);
    },
  });
  // An error event with no listener would end the process.
  return duplex.on("error", () => {}) as Socket;
}
