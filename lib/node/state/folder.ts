import { createHash } from "node:crypto";
import { lchown } from "node:fs/promises";
import { dirname, join, resolve } from "node:path";
import { QuorateError, systemReason } from "../../core/errors.ts";
import type { RecordFormat } from "../../core/record.ts";
import { quote } from "../../core/text.ts";
import { formatTime } from "../../core/units.ts";
import { makeParents, type Owner, readInputText, statIfExists, syncFolder, writeAtomic } from "../../sys/files.ts";
import { sleep } from "../../sys/time.ts";
import { ORDER_FORMAT, SETTINGS_FORMAT } from "./records.ts";

// Others take a lock for an instant, to see whether it is free.
const LOCK_TRIES = 10;
const LOCK_PAUSE_MS = 50;

/**
 * - found: a lone node may found a cluster, once.
 * - rejoin: the data may be moved aside, once.
 * - left: the node is to stay out of any cluster.
 */
export type Order = "found" | "rejoin" | "left";

/** The running node holds "node". It also holds "data", which it lets go of while a command holds "pause". */
export type Lock = "node" | "data" | "pause";

/** Everything that a node keeps. What root writes here goes to the folder's owner, as whom the node runs. */
export class NodeFolder {
  readonly path: string;

  constructor(path: string) {
    this.path = resolve(path);
  }

  get dataDir(): string {
    return this.at("etcd");
  }

  get walDir(): string {
    return this.at("etcd/member/wal");
  }

  at(name: string): string {
    return join(this.path, name);
  }

  async has(name: string): Promise<boolean> {
    return await this.#explaining(statIfExists(this.at(name))) !== undefined;
  }

  hasData(): Promise<boolean> {
    return this.has("etcd/member/wal");
  }

  /** Nothing, where that is we. */
  async owner(): Promise<Owner | undefined> {
    const { uid, gid } = await Deno.stat(this.path);
    return Deno.uid() === 0 && uid !== 0 ? { uid, gid } : undefined;
  }

  /** A folder with other content is refused, since all of it would become the service's. */
  async create(): Promise<void> {
    await this.#explaining(Promise.try(async () => {
      makeParents(this.path);
      await Deno.mkdir(this.path, { recursive: true, mode: 0o700 });
      const names = await Array.fromAsync(Deno.readDir(this.path), ({ name }) => name);
      const foreign = names.includes("node.lock") ? undefined : names.find((name) => name !== "lost+found");
      if (foreign) {
        throw new QuorateError(
          "usage",
          `${quote(this.path)} holds ${quote(foreign)}; give the node a folder of its own`,
        );
      }
      await Deno.chmod(this.path, 0o700);
      (await this.#openLock("node")).close();
    }));
  }

  async makeFolder(name: string): Promise<string> {
    const path = this.at(name);
    if (await statIfExists(path)) return path;
    await Deno.mkdir(path, { recursive: true, mode: 0o700 });
    const owner = await this.owner();
    if (owner) await Deno.chown(path, owner.uid, owner.gid);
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
    return await readInputText(this.at(name), "the node's file").catch(async (error) => {
      if (await this.has(name)) throw error;
      return undefined;
    });
  }

  async read<T>(name: string, format: RecordFormat<T>): Promise<T | undefined> {
    const text = await this.readText(name);
    return text === undefined ? undefined : format.decode(text);
  }

  /** Says whether that changed the file. A full disk must not keep a node from starting as it was. */
  async writeText(name: string, text: string): Promise<boolean> {
    if (await this.readText(name).catch(() => {}) === text) return false;
    await this.#explaining(Promise.try(async () => {
      await this.makeFolder(dirname(name));
      await writeAtomic(this.at(name), text, { owner: await this.owner() });
    }));
    return true;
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

  ordered(order: Order): Promise<boolean> {
    return this.has(`${order}.json`);
  }

  async setOrder(order: Order, given: boolean): Promise<void> {
    await (given ? this.write(`${order}.json`, ORDER_FORMAT, {}) : this.remove(`${order}.json`));
  }

  async savedFlags(): Promise<string[] | undefined> {
    return (await this.read("settings.json", SETTINGS_FORMAT))?.flags;
  }

  saveFlags(flags: string[]): Promise<boolean> {
    return this.write("settings.json", SETTINGS_FORMAT, { flags });
  }

  /** Tells whether a node runs on these flags, and on the secrets as they are now. */
  async digest(flags: string[]): Promise<string> {
    const all = [flags, await this.readText("token"), await this.readText("datastore")];
    const s3Keys = await this.readText("s3-credentials");
    if (s3Keys !== undefined) all.push(s3Keys);
    return createHash("sha256").update(JSON.stringify(all)).digest("hex");
  }

  async savedDigest(): Promise<string> {
    return await this.digest(await this.savedFlags() ?? []);
  }

  /** Gives where the data went, if there was any. */
  async setDataAside(): Promise<string | undefined> {
    if (!await this.has("etcd/member")) return undefined;
    const stamp = formatTime(Date.now()).replaceAll(":", "");
    const target = join(await this.makeFolder("aside"), `etcd-${stamp}-${crypto.randomUUID().slice(0, 4)}`);
    await Deno.rename(this.dataDir, target);
    await syncFolder(dirname(target));
    await syncFolder(this.path);
    return target;
  }

  /** Nothing, if another process holds it. */
  async lock(name: Lock): Promise<Disposable | undefined> {
    const file = await this.#explaining(this.#openLock(name));
    for (let tries = 0; tries < LOCK_TRIES; tries++, await sleep(LOCK_PAUSE_MS)) {
      if (await file.tryLock(true)) return file;
    }
    file.close();
  }

  async isLocked(name: Lock): Promise<boolean> {
    if (!await this.has(`${name}.lock`)) return false;
    using file = await this.#explaining(Deno.open(this.at(`${name}.lock`)));
    return !await file.tryLock(false);
  }

  async #openLock(name: Lock): Promise<Deno.FsFile> {
    const path = this.at(`${name}.lock`);
    await Deno.open(path, { write: true, createNew: true, mode: 0o644 }).then((file) => file.close(), (error) => {
      if (!(error instanceof Deno.errors.AlreadyExists)) throw error;
    });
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
