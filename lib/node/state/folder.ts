// Files and locks in the node's folder. What root writes here goes to the folder's owner, as whom the node runs.
import { lchown } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { QuorateError, systemReason } from "../../core/errors.ts";
import type { RecordFormat } from "../../core/record.ts";
import { quote } from "../../core/text.ts";
import {
  makeParents,
  type Owner,
  readInputText,
  readWithoutLink,
  statIfExists,
  syncFolder,
  writeAtomic,
} from "../../sys/files.ts";
import { sleep } from "../../sys/time.ts";

// Others take a lock for an instant, to see whether it is free.
const LOCK_TRIES = 10;
const LOCK_PAUSE_MS = 50;

export class NodeFolder {
  readonly path: string;

  constructor(path: string) {
    this.path = resolve(path);
  }

  at(name: string): string {
    return join(this.path, name);
  }

  async has(name: string): Promise<boolean> {
    return await this.#explaining(statIfExists(this.at(name))) !== undefined;
  }

  /** None, if there is no such folder. */
  async list(name: string): Promise<string[]> {
    if (!await this.has(name)) return [];
    const names = Array.fromAsync(Deno.readDir(this.at(name)), (entry) => entry.name);
    return await this.#explaining(names).catch(async (error) => await this.has(name) ? Promise.reject(error) : []);
  }

  /** Nothing, where that is we. */
  async owner(): Promise<Owner | undefined> {
    const { uid, gid } = await Deno.stat(this.path);
    return Deno.uid() === 0 && uid !== 0 ? { uid, gid } : undefined;
  }

  /** A folder with other content is refused, since all of it would become the service's. */
  async create(lock: string, allowed: string[]): Promise<void> {
    await this.#explaining(Promise.try(async () => {
      makeParents(this.path);
      await Deno.mkdir(this.path, { recursive: true, mode: 0o700 });
      const names = await Array.fromAsync(Deno.readDir(this.path), ({ name }) => name);
      const foreign = names.includes(lock) ? undefined : names.find((name) => !allowed.includes(name));
      if (foreign) {
        throw new QuorateError(
          "usage",
          `${quote(this.path)} holds ${quote(foreign)}; give the node a folder of its own`,
        );
      }
      if (((await Deno.stat(this.path)).mode! & 0o777) !== 0o700) await Deno.chmod(this.path, 0o700);
      (await this.#openLock(lock)).close();
    }));
  }

  async makeFolder(name: string): Promise<string> {
    const path = this.at(name);
    if (await statIfExists(path)) return path;
    if (name !== ".") await this.makeFolder(dirname(name));
    await Deno.mkdir(path, { recursive: true, mode: 0o700 });
    const owner = await this.owner();
    if (owner) await lchown(path, owner.uid!, owner.gid!);
    await syncFolder(dirname(path));
    return path;
  }

  /** Links are not followed. */
  async handOver(name: string, owner: Owner | undefined): Promise<void> {
    const info = await Deno.lstat(this.at(name));
    if (!owner) return;
    if (info.isDirectory) {
      for await (const entry of Deno.readDir(this.at(name))) {
        // A node that starts meanwhile makes and deletes files.
        await this.handOver(join(name, entry.name), owner).catch((error) => {
          if (!(error instanceof Deno.errors.NotFound)) throw error;
        });
      }
    }
    if (info.uid !== owner.uid || info.gid !== owner.gid) await lchown(this.at(name), owner.uid!, owner.gid!);
  }

  async readText(name: string): Promise<string | undefined> {
    if (!await this.has(name)) return undefined;
    const read = await this.owner() ? readWithoutLink(this.at(name)) : readInputText(this.at(name), "the node's file");
    return await read.catch(async (error) => {
      if (await this.has(name)) throw error;
      return undefined;
    });
  }

  /** Says whether that changed the file. A full disk must not keep a node from starting as it was. */
  async writeText(name: string, text: string): Promise<boolean> {
    if (await this.readText(name).catch(() => {}) === text) return false;
    await this.replace(name, text);
    return true;
  }

  async replace(name: string, content: string | Uint8Array): Promise<void> {
    await this.#explaining(Promise.try(async () => {
      await this.makeFolder(dirname(name));
      await writeAtomic(this.at(name), content, { owner: await this.owner() });
    }));
  }

  write<T>(name: string, format: RecordFormat<T>, record: T): Promise<boolean> {
    return this.writeText(name, `${format.encode(record, 2)}\n`);
  }

  async remove(name: string): Promise<void> {
    if (!await this.has(name)) return;
    await Deno.remove(this.at(name), { recursive: true }).catch((error) => {
      if (!(error instanceof Deno.errors.NotFound)) throw error;
    });
    await syncFolder(dirname(this.at(name)));
  }

  async move(name: string, target: string): Promise<void> {
    const parent = await this.makeFolder(dirname(target));
    await Deno.rename(this.at(name), this.at(target));
    await syncFolder(parent);
    await syncFolder(dirname(this.at(name)));
  }

  /** Nothing, if another process holds it. */
  async lock(name: string): Promise<Disposable | undefined> {
    const file = await this.#explaining(this.#openLock(name));
    for (let tries = 0; tries < LOCK_TRIES; tries++, await sleep(LOCK_PAUSE_MS)) {
      if (await file.tryLock(true)) return file;
    }
    file.close();
  }

  async isLocked(name: string): Promise<boolean> {
    if (!await this.has(name)) return false;
    using file = await this.#explaining(Deno.open(this.at(name)));
    return !await file.tryLock(false);
  }

  async #openLock(name: string): Promise<Deno.FsFile> {
    const path = this.at(name);
    if (!await statIfExists(path)) {
      await Deno.open(path, { write: true, createNew: true, mode: 0o644 }).then((file) => file.close(), (error) => {
        if (!(error instanceof Deno.errors.AlreadyExists)) throw error;
      });
    }
    return await Deno.open(path);
  }

  async #explaining<T>(work: Promise<T>): Promise<T> {
    try {
      return await work;
    } catch (cause) {
      if (cause instanceof QuorateError) throw cause;
      const remedy = cause instanceof Deno.errors.PermissionDenied ? "run as root" : "check --node-dir and its disk";
      throw new QuorateError("failed", `cannot use ${quote(this.path)}: ${systemReason(cause)}; ${remedy}`, { cause });
    }
  }
}
