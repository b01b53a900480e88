// Runs the built binary the way a user does.
import { existsSync } from "node:fs";
import { join, resolve } from "node:path";
import { repositoryRoot } from "../../scripts/tools/store.ts";
import { type Child, type Result, run, type RunOptions, spawn, type SpawnOptions } from "./process.ts";

export interface Build {
  /** Another build than the one under test. */
  binary?: string;
}

export function quorateBinary(): string {
  const path = resolve(Deno.env.get("QUORATE_BINARY") ?? join(repositoryRoot, "dist/quorate"));
  if (!existsSync(path)) throw new Error(`${path} does not exist. Run \`deno task build\` first.`);
  return path;
}

export function isOfflineBuild(): boolean {
  using file = Deno.openSync(quorateBinary());
  const first = new Uint8Array(1);
  file.readSync(first);
  return first[0] === "#".charCodeAt(0);
}

/** Without the preset turned off, a test on a control-plane machine would find that machine's real etcd. */
function sandboxed<T extends SpawnOptions>(options: T): T {
  // glibc then overwrites freed memory, so that a fault in the runtime's native code shows every time.
  const MALLOC_PERTURB_ = Deno.env.get("QUORATE_TEST_PERTURB") ? "165" : undefined;
  return { ...options, env: { QUORATE_PRESET: "none", MALLOC_PERTURB_, ...options.env } };
}

export function quorate(args: string[], options: RunOptions & Build = {}): Promise<Result> {
  return run(options.binary ?? quorateBinary(), args, sandboxed(options));
}

export function spawnQuorate(args: string[], options: SpawnOptions & Build = {}): Child {
  return spawn(options.binary ?? quorateBinary(), args, sandboxed(options));
}
