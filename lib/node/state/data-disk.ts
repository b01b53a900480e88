// The folder of etcd's data or of its log, as a link or a mount point.
import { dirname, join } from "node:path";
import { orUndefined, QuorateError } from "../../core/errors.ts";
import { quote } from "../../core/text.ts";
import { type Owner, statIfExists, syncFolder } from "../../sys/files.ts";
import { NodeFolder } from "./folder.ts";

/** Holds the mount point, in data that has a disk of its own. */
export const DISK_MARK = "member/quorate-disk";
const ETCDS_OWN = ["lost+found", "member", "wal", "aside"];
const PARTS = ["", "member", "member/wal", "member/snap"];

export class DataDisk {
  readonly #path: string;

  /** `name` is that of etcd's folder in the node's. */
  constructor(readonly folder: NodeFolder, readonly name: string) {
    this.#path = folder.at(name);
  }

  isLink(): boolean {
    return isLink(this.#path);
  }

  /** Makes the link to the folder that the settings name. Without one, a link that the operator has made stays. */
  async follow(target: string | undefined, former: string | undefined): Promise<void> {
    const present = await Deno.readLink(this.#path).catch(() => undefined);
    if (present === target || (target === undefined && present !== former)) return;
    if (target === undefined) return await this.unlink();
    const part = `${this.#path}.part`;
    await Deno.remove(part).catch(() => {});
    await Deno.symlink(target, part);
    // This removes only an empty folder.
    if (present === undefined && await statIfExists(this.#path)) await Deno.remove(this.#path);
    await Deno.rename(part, this.#path);
    await syncFolder(this.folder.path);
  }

  async unlink(): Promise<void> {
    if (this.isLink()) await Deno.remove(this.#path);
    await syncFolder(this.folder.path);
  }

  /** Such a folder stays in its place, and only what is in it is moved. */
  async staysInPlace(): Promise<boolean> {
    if (!this.isLink()) return await this.mountPoint() !== undefined;
    const [owner, target] = [await this.folder.owner(), await statIfExists(this.#path)];
    // The service's user can make the link, and root must not work for it in somebody else's folder.
    if (!owner || !target || target.uid === owner.uid) return true;
    throw new QuorateError("refused", `${quote(this.#path)} leads to a folder that is not the service's; chown that`);
  }

  /** Nothing, if the folder is on the disk of the node's own. */
  async mountPoint(): Promise<string | undefined> {
    let top = await Deno.realPath(this.#path).catch(() => undefined);
    if (top === undefined) return undefined;
    if (!this.isLink() && (await mountPoints()).includes(top)) return top;
    const { dev } = await Deno.stat(top);
    if (dev === (await Deno.stat(this.folder.path)).dev) return undefined;
    while (top !== "/" && (await Deno.stat(dirname(top))).dev === dev) top = dirname(top);
    return top;
  }

  /** `lastMount` is the mount point under which the node last had its data. `named`: the settings name the folder. */
  async describeAbsence(lastMount: string | undefined, named: boolean): Promise<string | undefined> {
    const gone = (path: string): string =>
      `if it is gone for good, ${named ? 'run "quorate node up --rejoin"' : `move ${quote(path)} away`}`;
    for (const path of PARTS.map((part) => join(this.#path, part))) {
      if (!isLink(path) || await statIfExists(path)) continue;
      return `${quote(await Deno.readLink(path))} is not there; mount it, or ${gone(path)}`;
    }
    if (lastMount === undefined || !await statIfExists(this.#path)) return undefined;
    if (await this.mountPoint() === lastMount) return undefined;
    // Data that was moved has brought its mark along. What lies under a mount point is older.
    if (await this.folder.readText(join(this.name, DISK_MARK)) === lastMount) return undefined;
    return `nothing is mounted at ${quote(lastMount)}; mount it, or ${gone(this.#path)}`;
  }
}

function isLink(path: string): boolean {
  return orUndefined(() => Deno.lstatSync(path).isSymlink) ?? false;
}

export function holdsLog(folder: string): boolean {
  return orUndefined(() => [...Deno.readDirSync(folder)].some(({ name }) => name.endsWith(".wal"))) ?? false;
}

/** etcd makes a new log by replacing its folder, which it cannot do with a mount point. So only an old one is right there. */
export function logFolderIn(walDir: string): string {
  return holdsLog(walDir) ? walDir : join(walDir, "wal");
}

/** It is root's and holds nothing but etcd's own, as a new disk does, or one that root has reset a node on. */
export async function isRootsForEtcd(path: string): Promise<boolean> {
  const names = await new NodeFolder(path).list(".");
  return (await Deno.stat(path)).uid === 0 && names.every((name) => ETCDS_OWN.includes(name));
}

export async function handOverDataFolder(path: string, owner: Owner): Promise<void> {
  await Deno.chmod(path, 0o700);
  await new NodeFolder(await Deno.realPath(path)).handOver(".", owner);
}

/** A bind mount has the device of its source, so only this list shows it. */
async function mountPoints(): Promise<string[]> {
  const unescape = (word: string): string =>
    word.replace(/\\(\d{3})/g, (_, octal) => String.fromCharCode(parseInt(octal, 8)));
  return (await Deno.readTextFile("/proc/self/mountinfo")).trim().split("\n").map((line) =>
    unescape(line.split(" ")[4])
  );
}
