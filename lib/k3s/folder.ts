// The bootstrap files in k3s's `server` folder.
import { dirname, join } from "node:path";
import { QuorateError, systemReason } from "../core/errors.ts";
import { quote } from "../core/text.ts";
import { isPresent } from "../discovery/presets/layout.ts";
import { readInput, writeAtomic } from "../sys/files.ts";
import { type BootstrapFile, FIELDS, PATHS, type Payload } from "./format.ts";

export async function readFolder(dir: string): Promise<Payload> {
  if (!await isPresent(join(dir, "tls")) && await isPresent(join(dir, "server/tls"))) {
    throw new QuorateError("usage", `--dir must be the server folder: give ${quote(join(dir, "server"))}`);
  }
  const payload: Payload = {};
  for (const field of FIELDS) {
    const path = join(dir, PATHS[field]);
    if (!await isPresent(path)) continue;
    const content = await readInput(path, "the file");
    payload[field] = { content, modified: (await Deno.stat(path)).mtime ?? undefined };
  }
  return payload;
}

/** Other servers would take data without the CAs as the truth, and each make CAs of its own. */
export function requireAuthorities(local: Payload, dir: string): void {
  const missing = FIELDS.filter((field) => /CA(Key)?$/.test(field) && !local[field]?.content.length);
  if (missing.length === 0) return;
  throw new QuorateError(
    "usage",
    `${quote(dir)} lacks ${missing.map((field) => PATHS[field]).join(", ")}; ` +
      "--dir must be the server folder of a node that has started once",
  );
}

export async function writeFile(path: string, { content, modified }: BootstrapFile): Promise<void> {
  try {
    await Deno.mkdir(dirname(path), { recursive: true, mode: 0o700 });
    await writeAtomic(path, content, { mode: 0o600 });
    if (modified) await Deno.utime(path, modified, modified);
  } catch (cause) {
    const message = `cannot write ${quote(path)}: ${systemReason(cause)}; mend that and run the restore again`;
    throw new QuorateError("failed", message, { cause });
  }
}
