import { rmSync } from "node:fs";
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
