// The folder that holds the programs fetched for tests, and the search for ones already installed.
import { existsSync } from "node:fs";
import { delimiter, join, resolve } from "node:path";

export const repositoryRoot: string = resolve(import.meta.dirname!, "../..");
export const toolsFolder: string = resolve(Deno.env.get("QUORATE_TEST_TOOLS") ?? join(repositoryRoot, ".tools"));

/** Also looks in sbin, which Debian leaves out of an ordinary user's PATH. */
export function onPath(name: string): string | undefined {
  return [...(Deno.env.get("PATH") ?? "").split(delimiter), "/usr/sbin", "/sbin"]
    .filter(Boolean)
    .map((folder) => resolve(folder, name))
    .find((path) => existsSync(path));
}

/** Fills a folder of the store once. Other processes that want it wait on a lock, which a crash releases. */
export async function stored(name: string, fill: (folder: string) => Promise<void>): Promise<string> {
  const folder = join(toolsFolder, name);
  const marker = join(folder, ".complete");
  if (existsSync(marker)) return folder;
  await Deno.mkdir(toolsFolder, { recursive: true });
  using lock = await Deno.open(`${folder}.lock`, { create: true, write: true });
  await lock.lock(true);
  if (existsSync(marker)) return folder;
  if (existsSync(folder)) await Deno.remove(folder, { recursive: true });
  console.error(`Getting ${name} into ${toolsFolder}`);
  await fill(folder);
  await Deno.writeTextFile(marker, "");
  return folder;
}

/** Returns a program's standard output, or throws with what it complained about. */
export async function outputOf(
  program: string,
  args: string[],
  cwd?: string,
  env?: Record<string, string>,
): Promise<string> {
  const result = await new Deno.Command(program, { args, cwd, env: { LC_ALL: "C", ...env }, stdin: "null" }).output();
  const decoder = new TextDecoder();
  if (!result.success) throw new Error(`${program} failed: ${decoder.decode(result.stderr).trim()}`);
  return decoder.decode(result.stdout);
}

export function reasonOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
