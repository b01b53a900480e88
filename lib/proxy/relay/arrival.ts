import { Buffer } from "node:buffer";
import type { ByteStream } from "../../net/route.ts";
import { withEarlyBytes } from "../../net/tunnel-streams.ts";

const FIRST_READ_BYTES = 1024;
const MAX_AHEAD_BYTES = 64 * 1024;

/**
 * A client that has no member yet. Reading ahead shows what it speaks, and whether it has given up: a write that its
 * caller has already counted as failed must not reach etcd seconds later.
 */
export class Arrival {
  left = false;
  #ahead: Uint8Array = new Uint8Array(0);
  #reading?: Promise<void>;
  #joined = false;

  constructor(readonly client: Deno.Conn) {}

  /** Reads in the background from now on, up to a limit. */
  watch(): void {
    if (this.#reading || this.#joined || this.left || this.#ahead.length >= MAX_AHEAD_BYTES) return;
    this.#readMore().then(() => this.watch());
  }

  /** At least `count` bytes, unless the client leaves first. */
  async firstBytes(count: number): Promise<Uint8Array> {
    while (this.#ahead.length < count && !this.left) await this.#readMore();
    return this.#ahead;
  }

  /** The client's stream, from its first byte. */
  join(): ByteStream {
    const { client } = this;
    this.#joined = true;
    if (this.#ahead.length === 0 && !this.#reading) return client;
    return withEarlyBytes(client, this.#earlyBytes());
  }

  async *#earlyBytes(): AsyncGenerator<Uint8Array> {
    while (this.#ahead.length > 0 || this.#reading) {
      if (this.#ahead.length === 0) await this.#reading;
      const bytes = this.#ahead;
      this.#ahead = new Uint8Array(0);
      if (bytes.length > 0) yield bytes;
    }
  }

  #readMore(): Promise<void> {
    const buffer = new Uint8Array(Math.max(FIRST_READ_BYTES, this.#ahead.length));
    return this.#reading ??= this.client.read(buffer).catch(() => null).then((count) => {
      this.#reading = undefined;
      if (count === null) this.left = true;
      else this.#ahead = Buffer.concat([this.#ahead, buffer.subarray(0, count)]);
    });
  }
}
