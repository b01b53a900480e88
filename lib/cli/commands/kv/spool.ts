// Where a restore's values wait, as they were stored, between their reading and their writing.
import { Buffer } from "node:buffer";
import { pagedSource } from "../../../backup/format/source.ts";
import { Scratch } from "../../../backup/store/scratch.ts";
import type { RoomOptions } from "../../../backup/store/writable.ts";
import type { SpoolReader, ValueSpool } from "../../../kv/restore/plan.ts";

const MEMORY_BYTES = 8_000_000;

/** It starts in memory, so that a small restore needs no folder to write to, and puts no secret on a disk. */
export class SpillingSpool implements ValueSpool, AsyncDisposable {
  #memory = Buffer.alloc(MEMORY_BYTES);
  #filled = 0;
  #file?: Scratch;

  constructor(readonly folder: string, readonly room: RoomOptions, readonly signal: AbortSignal) {}

  async append(bytes: Uint8Array): Promise<void> {
    if (!this.#file && this.#filled + bytes.length > MEMORY_BYTES) {
      this.#file = await Scratch.create(this.folder, "read", false, this.room);
      await this.#file.append(this.#memory.subarray(0, this.#filled));
      this.#memory = Buffer.alloc(0);
    }
    if (this.#file) return await this.#file.append(bytes);
    this.#memory.set(bytes, this.#filled);
    this.#filled += bytes.length;
  }

  async finish(): Promise<SpoolReader> {
    if (!this.#file) {
      return { readInto: (target, offset) => Promise.resolve(void this.#memory.copy(target, 0, offset)) };
    }
    await this.#file.finish();
    return await pagedSource(this.#file.file, this.signal);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.#file?.[Symbol.asyncDispose]();
  }
}
