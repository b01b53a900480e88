// A reset is prepared in one folder, and a rename of that commits it. Whoever comes next finishes it.
import { dirname } from "node:path";
import { quote } from "../../core/text.ts";
import { syncFolder } from "../../sys/files.ts";
import type { Logger } from "../../sys/log.ts";
import type { NodeFolder } from "../state/folder.ts";
import { AUTHORITY_FILE } from "../state/local-node.ts";

export const RESET_STAGING = "reset.part";
const COMMITTED = "reset";
/** What the staging folder holds, beside `etcd`. Each takes the place of the node's own. */
const RESET_FILES = {
  "authority.json": AUTHORITY_FILE,
  "memory.json": "memory.json",
  "settings.json": "settings.json",
};

export async function commitReset(folder: NodeFolder): Promise<void> {
  await Deno.rename(folder.at(RESET_STAGING), folder.at(COMMITTED));
  await syncFolder(folder.path);
}

/** Under the lock of the data. Gives where the old data went. */
export async function finishReset(folder: NodeFolder, log: Logger): Promise<string | undefined> {
  await folder.remove(RESET_STAGING);
  if (!await folder.has(COMMITTED)) return undefined;
  const move = async (name: string, target: string): Promise<void> => {
    if (!await folder.has(`${COMMITTED}/${name}`)) return;
    const parent = await folder.makeFolder(dirname(target));
    await Deno.rename(folder.at(`${COMMITTED}/${name}`), folder.at(target));
    await syncFolder(parent);
  };
  const aside = await folder.has(`${COMMITTED}/etcd`) ? await folder.setDataAside() : undefined;
  if (aside) log.info(`moved the old data aside, to ${quote(aside)}`);
  for (const [name, target] of Object.entries({ etcd: "etcd", ...RESET_FILES })) await move(name, target);
  for (const order of ["found", "rejoin", "left"] as const) await folder.setOrder(order, false);
  await folder.remove(COMMITTED);
  return aside;
}

/** A running node has done this by itself. */
export async function finishAbandonedReset(folder: NodeFolder, log: Logger): Promise<void> {
  using data = await folder.has(COMMITTED) ? await folder.lock("data") : undefined;
  if (data) await finishReset(folder, log);
}
