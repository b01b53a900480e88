import { createHash } from "node:crypto";
import { join } from "node:path";
import { syncFolder, writeAll } from "../../sys/files.ts";
import { garbageCounter } from "../../sys/garbage.ts";
import { fileSource, type Source } from "../format/source.ts";
import { beginTransit, cannotWrite, requireReserve, type RoomOptions } from "./writable.ts";

const BATCH_BYTES = 1024 * 1024;
const SYNC_EVERY_BYTES = 32 * BATCH_BYTES;
const LOCKED_WITHIN_MS = 3600_000;

/** A private, hidden file that is gone when it is disposed, unless it was renamed. It keeps etcd's reserve. */
export class Scratch implements AsyncDisposable {
  readonly #countGarbage = garbageCounter();
  #batch = new Uint8Array(BATCH_BYTES);
  #spare = new Uint8Array(BATCH_BYTES);
  #filled = 0;
  #writing: Promise<void> = Promise.resolve();
  #syncing: Promise<void> = Promise.resolve();
  #failure?: unknown;
  #transit?: Disposable;
  size = 0;
  /** Sees the bytes in whole batches, which costs less than seeing each small piece. */
  onBatch?: (batch: Uint8Array) => void;

  private constructor(
    readonly folder: string,
    readonly path: string,
    readonly file: Deno.FsFile,
    readonly named: boolean,
    readonly room: RoomOptions,
  ) {}

  /** One that is not `named` is unlinked at once, so that not even a kill leaves it behind. */
  static async create(folder: string, node: string, named: boolean, room: RoomOptions = {}): Promise<Scratch> {
    const path = join(folder, `.quorate-${node}-${crypto.randomUUID().slice(0, 8)}.part`);
    try {
      const file = await Deno.open(path, { read: true, write: true, createNew: true, mode: 0o600 });
      // The lock tells `sweepScratch` that we are alive. Where there are no locks, nothing is swept.
      await (named ? file.lock(true).catch(() => {}) : Deno.remove(path));
      const scratch = new Scratch(folder, path, file, named, room);
      if (room.inTransit) scratch.#transit = await beginTransit(folder, scratch);
      return scratch;
    } catch (error) {
      throw cannotWrite(folder, error);
    }
  }

  /** Copies the bytes; one batch is written while the next fills. */
  async append(bytes: Uint8Array): Promise<void> {
    for (let taken = 0; taken < bytes.length;) {
      const part = bytes.subarray(taken, taken + BATCH_BYTES - this.#filled);
      this.#batch.set(part, this.#filled);
      this.#filled += part.length;
      this.size += part.length;
      taken += part.length;
      if (this.#filled === BATCH_BYTES) await this.#startWrite();
    }
  }

  /** Ends the writing, as `finish` does. Gives the SHA-256 of the chunks. */
  async fill(chunks: AsyncIterable<Uint8Array>): Promise<string> {
    const hash = createHash("sha256");
    for await (const chunk of chunks) {
      hash.update(chunk);
      await this.append(chunk);
    }
    await this.finish();
    return hash.digest("hex");
  }

  async overwrite(offset: number, bytes: Uint8Array): Promise<void> {
    await this.#flush();
    await this.file.seek(offset, Deno.SeekMode.Start);
    await this.#noting(writeAll(this.file, bytes));
    await this.file.seek(0, Deno.SeekMode.End);
  }

  /** Ends the writing. A named file is on the disk after this. */
  async finish(): Promise<Source> {
    await this.#flush();
    await this.#syncing;
    if (this.named) await this.#noting(this.file.sync());
    this.#throwFailure();
    return await fileSource(this.file);
  }

  /** For a named file that is finished. `path` is in the same folder. */
  async moveTo(path: string): Promise<void> {
    await Deno.rename(this.path, path).then(() => syncFolder(this.folder))
      .catch((error) => Promise.reject(cannotWrite(this.folder, error)));
  }

  async #flush(): Promise<void> {
    await this.#startWrite();
    await this.#writing;
  }

  async #startWrite(): Promise<void> {
    this.onBatch?.(this.#batch.subarray(0, this.#filled));
    this.#countGarbage(this.#filled);
    await this.#writing;
    this.#throwFailure();
    // Others write to the disk too, so a look at the start is not enough.
    if (this.#filled > 0) await requireReserve(this.folder, this.#filled, this.room);
    this.#writing = this.#noting(writeAll(this.file, this.#batch.subarray(0, this.#filled)));
    [this.#batch, this.#spare, this.#filled] = [this.#spare, this.#batch, 0];
    // Gigabytes flushed at once would stall the fsyncs of an etcd on the same disk.
    if (this.named && this.size % SYNC_EVERY_BYTES === 0) {
      await this.#syncing;
      this.#syncing = this.#noting(this.#syncBeside());
    }
  }

  /** Calls on one descriptor take turns, so this uses its own. */
  async #syncBeside(): Promise<void> {
    using other = await Deno.open(this.path, { write: true });
    await other.syncData();
  }

  #noting(work: Promise<void>): Promise<void> {
    return work.catch((error) => void (this.#failure ??= error));
  }

  #throwFailure(): void {
    if (this.#failure) throw cannotWrite(this.folder, this.#failure);
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await Promise.all([this.#writing, this.#syncing]);
    if (this.named) await Deno.remove(this.path).catch(() => {});
    this.file.close();
    this.#transit?.[Symbol.dispose]();
  }
}

/** Deletes the temporary files that killed saves of this node left. It never fails a save. */
export async function sweepScratch(folder: string, node: string): Promise<void> {
  for (const { name, isFile } of await Array.fromAsync(Deno.readDir(folder)).catch(() => [])) {
    if (!isFile || /^\.quorate-(.+)-[\da-f]{8}\.part$/.exec(name)?.[1] !== node) continue;
    try {
      using file = await Deno.open(join(folder, name), { write: true });
      const { size, mtime } = await file.stat();
      // An empty one may be about to be locked.
      if (size === 0 && Date.now() - (mtime?.getTime() ?? 0) < LOCKED_WITHIN_MS) continue;
      if (await file.tryLock(true)) await Deno.remove(join(folder, name));
    } catch { /* gone already, or not ours to delete */ }
  }
}
