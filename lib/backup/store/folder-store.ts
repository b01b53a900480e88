import { lchown } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { QuorateError, systemReason } from "../../core/errors.ts";
import { quote } from "../../core/text.ts";
import { type Owner, statIfExists, syncFolder, writeAll } from "../../sys/files.ts";
import { recordName } from "../format/names.ts";
import { fileSource, readRange, type Source } from "../format/source.ts";
import type { Scratch } from "./scratch.ts";
import { MAX_LISTED_FILES, type Store, type StoredFile, tooManyFiles } from "./store.ts";
import { cannotWrite } from "./writable.ts";

function cannotRead(path: string, cause: unknown): QuorateError {
  if (cause instanceof QuorateError) return cause;
  if (cause instanceof Deno.errors.NotFound) {
    return new QuorateError("not-found", `the folder ${quote(path)} does not exist; check the path and its mount`);
  }
  const kind = cause instanceof Deno.errors.NotADirectory ? "usage" : "failed";
  return new QuorateError(kind, `cannot read ${quote(path)}: ${systemReason(cause)}`, { cause });
}

export class FolderStore implements Store {
  private constructor(readonly location: string, readonly made: boolean = false) {}

  static async open(path: string, create: boolean): Promise<FolderStore> {
    const folder = resolve(path);
    const found = await statIfExists(folder).catch((error) => Promise.reject(cannotRead(folder, error)));
    if (found && !found.isDirectory) {
      throw new QuorateError("usage", `${quote(path)} is a file; a location is a folder or s3://bucket/prefix`);
    }
    if (!found && !create) return new FolderStore(folder);
    if (!found) {
      await Deno.mkdir(folder, { recursive: true, mode: 0o700 }).then(() => syncFolder(dirname(folder)))
        .catch((error) => Promise.reject(cannotWrite(folder, error)));
    }
    return new FolderStore(await Deno.realPath(folder), !found);
  }

  async list(only?: (name: string) => boolean): Promise<StoredFile[]> {
    const names: string[] = [];
    try {
      for await (const { name, isDirectory } of Deno.readDir(this.location)) {
        if (!isDirectory && (!only || only(name))) names.push(name);
        if (!only && names.length > MAX_LISTED_FILES) throw tooManyFiles(this.location);
      }
    } catch (error) {
      throw cannotRead(this.location, error);
    }
    const files: StoredFile[] = [];
    for (const name of names) {
      try {
        const info = await statIfExists(join(this.location, name));
        if (info?.isFile) files.push({ name, size: info.size, modifiedMs: info.mtime?.getTime() ?? 0 });
      } catch (error) {
        files.push({ name, size: 0, modifiedMs: 0, problem: `it cannot be read: ${systemReason(error)}` });
      }
    }
    return files;
  }

  async open(name: string): Promise<(Source & Disposable) | undefined> {
    const path = join(this.location, name);
    try {
      const info = await statIfExists(path);
      if (!info) return undefined;
      if (!info.isFile) {
        const remedy = !info.isDirectory
          ? "copy it to one first"
          : await statIfExists(join(path, "member/snap/db"))
          ? "it is a member's data folder, whose database is member/snap/db"
          : "for the newest snapshot in a folder, give --latest";
        throw new QuorateError("usage", `${quote(path)} is not a regular file; ${remedy}`);
      }
      const file = await Deno.open(path);
      return { ...await fileSource(file), [Symbol.dispose]: () => file.close() };
    } catch (error) {
      if (error instanceof Deno.errors.NotFound || /name too long/.test(systemReason(error))) return undefined;
      throw cannotRead(path, error);
    }
  }

  async readSmall(name: string, maxBytes: number): Promise<Uint8Array | undefined> {
    using source = await this.open(name);
    return source && await readRange(source, 0, Math.min(source.size, maxBytes));
  }

  async publish(name: string, snapshot: Scratch, record: string, owner?: Owner): Promise<boolean> {
    const recordPath = join(this.location, recordName(name));
    try {
      using file = await Deno.open(recordPath, { write: true, createNew: true, mode: 0o600 });
      await writeAll(file, new TextEncoder().encode(record));
      await file.sync();
      if (owner) { for (const path of [recordPath, snapshot.path]) await lchown(path, owner.uid!, owner.gid!); }
      await Deno.rename(snapshot.path, join(this.location, name));
    } catch (error) {
      if (error instanceof Deno.errors.AlreadyExists) return false;
      await Deno.remove(recordPath).catch(() => {});
      throw cannotWrite(this.location, error);
    }
    await syncFolder(this.location).catch((error) => Promise.reject(cannotWrite(this.location, error)));
    return true;
  }

  put(name: string, file: Scratch): Promise<void> {
    return file.moveTo(join(this.location, name));
  }

  async within(name: string, create: boolean): Promise<Store> {
    await Deno.stat(this.location).catch((error) => Promise.reject(cannotRead(this.location, error)));
    return await FolderStore.open(join(this.location, name), create);
  }

  async remove(name: string): Promise<void> {
    await Deno.remove(join(this.location, name)).catch((error) => {
      if (!(error instanceof Deno.errors.NotFound)) throw cannotWrite(this.location, error);
    });
  }

  [Symbol.dispose](): void {}
}

/** Where the file system that holds this folder is mounted. */
export async function mountPointOf(folder: string): Promise<string> {
  try {
    const { dev } = await Deno.stat(folder);
    let top = folder;
    while (top !== "/" && (await Deno.stat(dirname(top))).dev === dev) top = dirname(top);
    return top;
  } catch (error) {
    throw cannotRead(folder, error);
  }
}

/** Keeps backups from giving way while they are read. Nothing, if the other side has it, or if it cannot be locked. */
export async function lockLocation(store: Store, purpose: "to read" | "to delete"): Promise<Disposable | undefined> {
  const folder = store.s3 ? undefined : await Deno.open(store.location).catch(() => undefined);
  if (await folder?.tryLock(purpose === "to delete").catch(() => false)) return folder;
  folder?.close();
}
