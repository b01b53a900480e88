// What the chaos and soak scripts do before they can inject a fault.
import { join } from "node:path";
import { messageOf } from "../../lib/core/errors.ts";
import { enterNamespace, inNamespace } from "../../tests/rig/namespace.ts";
import { tempFolder } from "../../tests/rig/temp.ts";
import { defaultEtcd } from "../tools/etcd.ts";
import { outputOf, repositoryRoot } from "../tools/store.ts";
import { tool } from "../tools/tool.ts";

const MAX_MINUTES = 24 * 60;

export function minutesToMs(text: string): number {
  const minutes = Number(text);
  if (minutes > 0 && minutes <= MAX_MINUTES) return minutes * 60_000;
  throw new Error(`--minutes takes a number above 0 and up to ${MAX_MINUTES}, not "${text}"`);
}

/** Exits with the usage when the arguments cannot be read. */
export function orUsage<T>(usage: string, read: () => T): T {
  try {
    return read();
  } catch (error) {
    console.error(`${messageOf(error)}\nUsage: ${usage}`);
    Deno.exit(2);
  }
}

/** Fetches etcd and builds quorate, unless QUORATE_BINARY names one. A namespace has no network to do it with. */
export async function prepare(): Promise<void> {
  if (inNamespace()) return;
  await Promise.all([defaultEtcd(), tool("client"), tool("faketime")]);
  // Everything is kept in here, so that an interrupted run leaves nothing behind.
  const scratch = tempFolder();
  globalThis.addEventListener("unload", scratch.remove);
  Deno.env.set("TMPDIR", scratch.path);
  Deno.env.set("NO_PROXY", "*");
  if (Deno.env.has("QUORATE_BINARY")) return;
  await outputOf(Deno.execPath(), ["run", "-A", "scripts/build.ts"], repositoryRoot);
  // A copy, so that another build cannot change the binary in the middle of a run.
  await Deno.copyFile(join(repositoryRoot, "dist/quorate"), scratch.file("quorate"));
  Deno.env.set("QUORATE_BINARY", scratch.file("quorate"));
}

export async function requireNamespace(): Promise<void> {
  if (await enterNamespace()) return;
  console.error("Network faults need a network namespace: run this as root on Linux, with unshare installed.");
  Deno.exit(2);
}
