// Gets test programs ahead of time: deno run -A scripts/tools/fetch.ts [etcd-3.7 kine haproxy ...]
import { architectures } from "../build/architecture.ts";
import { denoRuntime } from "./deno-runtime.ts";
import { arm64Emulator } from "./emulator.ts";
import { ETCD_SERIES, etcdRelease } from "./etcd.ts";
import { goProgram } from "./go.ts";
import { releasedBinary, RELEASES } from "./released.ts";
import { reasonOf } from "./store.ts";
import { tool, toolNames } from "./tool.ts";

const FETCHERS: Record<string, () => Promise<string>> = {
  "go": goProgram,
  ...Object.fromEntries(ETCD_SERIES.map((series) => [`etcd-${series}`, async () => (await etcdRelease(series)).etcd])),
  ...Object.fromEntries(toolNames.map((name) => [name, () => tool(name)])),
  ...Object.fromEntries(architectures.map((name) => [`deno-${name}`, () => denoRuntime(name)])),
  "qemu-arm64": async () => (await arm64Emulator()).qemu,
  ...Object.fromEntries(
    RELEASES.map((commit) => [`released-${commit}`, async () => await releasedBinary(commit) ?? "(not in this clone)"]),
  ),
};
const everything = Object.keys(FETCHERS);

async function fetchOne(name: string): Promise<string> {
  if (!everything.includes(name)) throw new Error(`Unknown tool "${name}". Choose from: ${everything.join(", ")}`);
  return await FETCHERS[name]();
}

/** Gets what it can. `found` has each program's path by its name, and `missing` the reason for each of the others. */
export async function fetchTools(
  names: string[] = everything,
): Promise<Record<"found" | "missing", Map<string, string>>> {
  const [found, missing] = [new Map<string, string>(), new Map<string, string>()];
  for (const name of names) {
    await fetchOne(name).then((path) => found.set(name, path), (error) => missing.set(name, reasonOf(error)));
  }
  return { found, missing };
}

if (import.meta.main) {
  const { found, missing } = await fetchTools(Deno.args.length ? Deno.args : undefined);
  for (const [name, path] of found) console.log(name, path);
  for (const reason of missing.values()) console.error(reason);
  Deno.exit(missing.size ? 1 : 0);
}
