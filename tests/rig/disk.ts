// A small file system of its own, in memory.
import { statfsSync } from "node:fs";
import { inNamespace } from "./namespace.ts";
import { mustRun } from "./process.ts";

export interface Disk extends AsyncDisposable {
  path: string;
  freeBytes(): number;
  /** Shrinks or grows it until so much is free, which costs no memory. */
  leaveFree(bytes: number): Promise<void>;
}

export async function mountDisk(path: string, bytes: number): Promise<Disk> {
  if (!inNamespace()) throw new Error("Disks are mounted only in a namespace made for the tests");
  Deno.mkdirSync(path, { recursive: true });
  await mustRun("mount", ["-n", "-t", "tmpfs", "-o", `size=${bytes}`, "tmpfs", path]);
  return {
    path,
    freeBytes: () => statfsSync(path).bavail * statfsSync(path).bsize,
    async leaveFree(free) {
      const { blocks, bavail, bsize } = statfsSync(path);
      await mustRun("mount", ["-n", "-o", `remount,size=${Math.round((blocks - bavail) * bsize + free)}`, path]);
    },
    [Symbol.asyncDispose]: async () => void await mustRun("umount", ["-n", "-l", path]),
  };
}
