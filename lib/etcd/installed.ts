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

/** The program of that name beside this one, unless another user could have put it, or a link to it, there. */
export async function programBeside(program: string, name: string): Promise<string | undefined> {
  try {
    const folder = dirname(await Deno.realPath(program));
    const path = await Deno.realPath(join(folder, name));
    return await isOursAlone(folder) && await isOursAlone(path) ? path : undefined;
  } catch {
    return undefined;
  }
}

/** Only root and we can change what is at that real path. A sticky folder above it lets nobody replace it. */
export async function isOursAlone(path: string): Promise<boolean> {
  for (let each = path; each !== "/"; each = dirname(each)) {
    const { uid, mode } = await Deno.stat(each);
    const sticky = each !== path && (mode! & 0o1000) !== 0;
    if ((uid !== 0 && uid !== Deno.uid()) || ((mode! & 0o022) !== 0 && !sticky)) return false;
  }
  return true;
}
