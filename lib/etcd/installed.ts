// Where etcd's own programs are on this machine.
import { delimiter, dirname, join } from "node:path";
import { isAtLeast } from "../core/etcd-version.ts";

/** `etcd install` puts each release in a folder of its own here. */
export const INSTALL_DIR = "/usr/local/lib/quorate";

export function releaseFolder(version: string, dir: string = INSTALL_DIR): string {
  return join(dir, `etcd-${version}`);
}

/** Newest first. */
export async function installedFolders(): Promise<string[]> {
  const names = await Array.fromAsync(Deno.readDir(INSTALL_DIR), ({ name }) => name).catch(() => []);
  const versions = names.flatMap((name) => /^etcd-(\d+\.\d+\.\d+)$/.exec(name)?.[1] ?? []);
  return versions.sort((a, b) => isAtLeast(a, b) ? -1 : 1).map((version) => releaseFolder(version));
}

/** A relative entry would let the current folder choose what root runs. */
export function foldersOnPath(path: string = ""): string[] {
  return path.split(delimiter).filter((folder) => folder.startsWith("/"));
}

/** The program of that name beside this one, unless another user could have put it there. */
export async function programBeside(program: string, name: string): Promise<string | undefined> {
  try {
    const path = await Deno.realPath(join(dirname(await Deno.realPath(program)), name));
    for (let each = path; each !== "/"; each = dirname(each)) {
      const { uid, mode, isDirectory } = await Deno.stat(each);
      const sticky = isDirectory && (mode! & 0o1000) !== 0;
      if ((uid !== 0 && uid !== Deno.uid()) || ((mode! & 0o022) !== 0 && !sticky)) return undefined;
    }
    return path;
  } catch {
    return undefined;
  }
}
