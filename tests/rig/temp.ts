import { existsSync, rmSync, statfsSync } from "node:fs";
import { join } from "node:path";

export interface TempFolder extends Disposable {
  path: string;
  /** The path of an entry inside the folder. */
  file(...parts: string[]): string;
  /** Writes a file and returns its path. */
  write(name: string, content: string | Uint8Array, mode?: number): string;
  remove(): void;
}

export function tempFolder(parent?: string): TempFolder {
  const path = Deno.makeTempDirSync({ prefix: "quorate-", dir: parent });
  const remove = (): void => rmSync(path, { recursive: true, force: true, maxRetries: 3 });
  return {
    path,
    file: (...parts) => join(path, ...parts),
    write(name, content, mode) {
      const file = join(path, name);
      Deno.mkdirSync(join(file, ".."), { recursive: true });
      Deno.writeFileSync(file, typeof content === "string" ? new TextEncoder().encode(content) : content, { mode });
      return file;
    },
    remove,
    [Symbol.dispose]: remove,
  };
}

const MEMORY_FOLDER = "/dev/shm";
const MEMORY_NEEDED_BYTES = 6e9;

/** A place in memory with room for a test run, if there is one. There, no etcd waits for another test's large write. */
export function folderInMemory(): string | undefined {
  const mounts = existsSync("/proc/mounts") ? Deno.readTextFileSync("/proc/mounts").split("\n") : [];
  const [, , type, options] = mounts.findLast((line) => line.split(" ")[1] === MEMORY_FOLDER)?.split(" ") ?? [];
  if (type !== "tmpfs" || /\b(noexec|ro)\b/.test(options)) return undefined;
  const { bavail, bsize } = statfsSync(MEMORY_FOLDER);
  return Math.min(bavail * bsize, Deno.systemMemoryInfo().available) > MEMORY_NEEDED_BYTES ? MEMORY_FOLDER : undefined;
}
