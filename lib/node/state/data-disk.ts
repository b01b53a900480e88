// etcd's folder as a link or a mount point.
import { dirname, join } from "node:path";
import { QuorateError } from "../../core/errors.ts";
import { quote } from "../../core/text.ts";
import { statIfExists } from "../../sys/files.ts";
import type { NodeFolder } from "./folder.ts";

/** Holds the mount point, in data that has a disk of its own. */
export const DISK_MARK = "member/quorate-disk";
const PARTS = ["", "member", "member/wal", "member/snap"];

export class DataDisk {
  readonly #path: string;

  /** `name` is that of etcd's folder in the node's. */
  constructor(readonly folder: NodeFolder, readonly name: string) {
    this.#path = folder.at(name);
  }

  isLink(): Promise<boolean> {
    return isLink(this.#path);
  }

  /** Such a folder stays in its place, and only what is in it is moved. */
  async staysInPlace(): Promise<boolean> {
    if (!await this.isLink()) return await this.mountPoint() !== undefined;
    const [owner, target] = [await this.folder.owner(), await statIfExists(this.#path)];
    // The service's user can make the link, and root must not work for it in somebody else's folder.
    if (!owner || !target || target.uid === owner.uid) return true;
    throw new QuorateError("refused", `${quote(this.#path)} leads to a folder that is not the service's; chown that`);
  }

  /** Nothing, if the folder is on the disk of the node's own. */
  async mountPoint(): Promise<string | undefined> {
    let top = await Deno.realPath(this.#path).catch(() => undefined);
    if (top === undefined) return undefined;
    if (!await this.isLink() && (await mountPoints()).includes(top)) return top;
    const { dev } = await Deno.stat(top);
    if (dev === (await Deno.stat(this.folder.path)).dev) return undefined;
    while (top !== "/" && (await Deno.stat(dirname(top))).dev === dev) top = dirname(top);
    return top;
  }

  /** `lastMount` is the mount point under which the node last had its data. */
  async describeAbsence(lastMount: string | undefined): Promise<string | undefined> {
    const gone = (path: string): string => `if it is gone for good, move ${quote(path)} away`;
    for (const path of PARTS.map((part) => join(this.#path, part))) {
      if (!await isLink(path) || await statIfExists(path)) continue;
      return `${quote(await Deno.readLink(path))} is not there; mount it, or ${gone(path)}`;
    }
    if (lastMount === undefined || !await statIfExists(this.#path)) return undefined;
    if (await this.mountPoint() === lastMount) return undefined;
    // Data that was moved has brought its mark along. What lies under a mount point is older.
    if (await this.folder.readText(join(this.name, DISK_MARK)) === lastMount) return undefined;
    return `nothing is mounted at ${quote(lastMount)}; mount it, or ${gone(this.#path)}`;
  }
}

function isLink(path: string): Promise<boolean> {
  return Deno.lstat(path).then(({ isSymlink }) => isSymlink, () => false);
}

/** A bind mount has the device of its source, so only this list shows it. */
async function mountPoints(): Promise<string[]> {
  const unescape = (word: string): string =>
    word.replace(/\\(\d{3})/g, (_, octal) => String.fromCharCode(parseInt(octal, 8)));
  return (await Deno.readTextFile("/proc/self/mountinfo")).trim().split("\n").map((line) =>
    unescape(line.split(" ")[4])
  );
}
