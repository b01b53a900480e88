// Fetches test programs ahead of time: deno run -A scripts/tools/fetch.ts [etcd-3.4 etcd-3.5 haproxy ...]
import { architectures } from "../build/architecture.ts";
import { denoRuntime } from "./deno-runtime.ts";
import { arm64Emulator } from "./emulator.ts";
import { etcdRelease } from "./etcd.ts";
import { reasonOf } from "./store.ts";
import { tool, toolNames } from "./tool.ts";

const FETCHERS: Record<string, () => Promise<string>> = {
  "etcd-3.5": async () => (await etcdRelease("3.5")).etcd,
  "etcd-3.4": async () => (await etcdRelease("3.4")).etcd,
  ...Object.fromEntries(toolNames.map((name) => [name, () => tool(name)])),
  ...Object.fromEntries(architectures.map((name) => [`deno-${name}`, () => denoRuntime(name)])),
  "qemu-arm64": async () => (await arm64Emulator()).qemu,
};
const everything = Object.keys(FETCHERS);

async function fetchOne(name: string): Promise<string> {
  if (!everything.includes(name)) throw new Error(`Unknown tool "${name}". Choose from: ${everything.join(", ")}`);
  return await FETCHERS[name]();
}

/** Fetches what it can and returns one line for each program: its path, or why it is missing. */
export async function fetchTools(names: string[] = everything): Promise<{ found: string[]; missing: string[] }> {
  const found: string[] = [];
  const missing: string[] = [];
  for (const name of names) {
    await fetchOne(name).then((path) => found.push(`${name} ${path}`), (error) => missing.push(reasonOf(error)));
  }
  return { found, missing };
}

if (import.meta.main) {
  const { found, missing } = await fetchTools(Deno.args.length ? Deno.args : undefined);
  for (const line of found) console.log(line);
  for (const line of missing) console.error(line);
  Deno.exit(missing.length ? 1 : 0);
}
