// For a member that keeps its write-ahead log outside its data folder. An old log there would undo the restore.
import { dirname, join } from "node:path";
import { QuorateError } from "../../core/errors.ts";
import { quote } from "../../core/text.ts";
import { makeParents, type Owner, statIfExists, syncFolder } from "../../sys/files.ts";
import { cannotWrite } from "../store/writable.ts";

/** Nothing, if that is where the log would be anyway. Both paths are absolute. */
export function separateWalDir(walDir: string | undefined, dataDir: string): string | undefined {
  if (walDir === undefined || walDir === join(dataDir, "member/wal")) return undefined;
  const within = (path: string, folder: string): boolean => join(path, "/").startsWith(join(folder, "/"));
  if (!within(dataDir, walDir) && !within(walDir, join(dataDir, "member"))) return walDir;
  throw new QuorateError("usage", "--wal-dir must be a folder of its own, apart from the data folder's own content");
}

/** Tells the log that a restore left from any other, and from itself once etcd has run. */
export async function walStamp(folder: string): Promise<string> {
  const names = await Array.fromAsync(Deno.readDir(folder), ({ name }) => name).catch(() => []);
  const stamp = async (name: string): Promise<string> =>
    `${name} ${(await Deno.stat(join(folder, name))).mtime?.toISOString()}`;
  return (await Promise.all(names.filter((name) => name.endsWith(".wal")).sort().map(stamp))).join();
}

/** Copies, since the folder is usually on another disk. Whatever it has made goes again unless `undo` is moved. */
export async function placeWal(
  from: string,
  walDir: string,
  owner: Owner | undefined,
  undo: AsyncDisposableStack,
): Promise<void> {
  try {
    if (!await statIfExists(walDir)) {
      makeParents(walDir);
      await Deno.mkdir(walDir, { mode: 0o700 });
      undo.defer(() => Deno.remove(walDir).catch(() => {}));
    }
    for await (const { name } of Deno.readDir(from)) {
      if (!name.endsWith(".wal")) continue;
      const path = join(walDir, name);
      using copy = await Deno.open(path, { write: true, createNew: true, mode: 0o600 });
      undo.defer(() => Deno.remove(path).catch(() => {}));
      await Deno.copyFile(join(from, name), path);
      if (owner) await Deno.chown(path, owner.uid, owner.gid);
      await copy.sync();
    }
    if (owner) await Deno.chown(walDir, owner.uid, owner.gid);
    await syncFolder(walDir);
    await syncFolder(dirname(walDir));
    await Deno.remove(from, { recursive: true });
  } catch (error) {
    throw cannotWrite(walDir, error);
  }
}

export function walOccupied(path: string): QuorateError {
  const why = "is not an empty folder, and etcd would replay the log in it over the restored data";
  return new QuorateError("refused", `${quote(path)} ${why}; stop etcd and move it away`);
}
