// A node's settings as YAML, with the flags' names as keys.
import { dirname, resolve } from "node:path";
import { blaming, QuorateError } from "../../../core/errors.ts";
import { quote } from "../../../core/text.ts";
import { NODE_DIR } from "../../../discovery/access.ts";
import { readDocument } from "../../../discovery/document.ts";
import { FOLDER_FLAGS, valuesOfFlag } from "../../../node/rules/flags.ts";
import { type Flag, flagName, type Flags } from "../../flags.ts";
import { accessFlags } from "../../global-flags.ts";
import { signingFlags } from "../cert/signing-flags.ts";
import { savedFlags } from "./saved-flags.ts";

/** Each names a file, whose content the node copies. */
export const SECRET_KEYS = ["tokenFile", "passwordFile", "datastoreFile", "s3CredentialsFile"];
/** The name, the programs, the folders and the secrets. */
export const KEPT_IF_LEFT_OUT = ["--name", "--etcd", "--kine", "--user", ...FOLDER_FLAGS, ...SECRET_KEYS.map(flagName)];

const { nodeDir, tokenFile, passwordFile } = accessFlags;
const FILE_FLAGS: Flags = { ...savedFlags, ...signingFlags, nodeDir, tokenFile, passwordFile };
const NO_VALUE = ["", "~", "null", "None"];

export function isPathFlag({ placeholder }: Flag<unknown>): boolean {
  return placeholder === "FILE" || placeholder === "DIR";
}

/** The texts that a command line would have, by the flags' keys. A path counts from the file's own folder. */
export async function readSettingsFile(path: string): Promise<Map<string, string[]>> {
  const document = await readDocument(path, "the settings file", { asText: true });
  const bad = (why: string): QuorateError => new QuorateError("usage", `the settings file ${quote(path)} ${why}`);
  if (typeof document !== "object" || Array.isArray(document)) throw bad('must have lines like "name: cp1"');
  const keyOf = (name: string): string | undefined =>
    Object.keys(FILE_FLAGS).find((key) => flagName(key) === `--${name}`);
  return new Map(
    Object.entries(document!).map(([name, value]) => {
      const key = keyOf(name.trim());
      if (key === undefined) {
        const meant = name.toLowerCase().replaceAll("_", "-").replace(/^--/, "");
        const hint = [meant, meant.replace(/s$/, "")].find(keyOf);
        throw bad(`has the unknown key ${quote(name)}; ${hint ? `write ${hint}` : 'see "quorate node up --help"'}`);
      }
      const flag = FILE_FLAGS[key];
      const items = [value ?? []].flat();
      if (items.some((item) => typeof item !== "string")) throw bad(`must have text, or a list of it, under ${name}`);
      const texts = (items as string[]).map((item) => item.trim());
      // It is usually a template's variable that was never set, and a node without its peers would found a cluster.
      if (texts.some((text) => NO_VALUE.includes(text)) || (texts.length === 0 && !flag.repeatable)) {
        throw bad(`has no value under ${name}; give one, or take the key out`);
      }
      if (key === "peers") return [key, [texts.join()]];
      if (texts.length > 1 && !flag.repeatable) throw bad(`must have one value under ${name}`);
      if (!flag.placeholder) return [key, blaming(`${quote(path)}: ${name}`, () => flag.read(texts)) ? ["true"] : []];
      return [key, texts.map((text) => namesPath(key, text) ? resolve(dirname(path), text) : text)];
    }),
  );
}

function namesPath(key: string, text: string): boolean {
  if (key === "snapshotTo") return !text.includes("://");
  // A secret that was put in place of its file must not reach an error as a part of a path.
  if (SECRET_KEYS.includes(key) && text.includes("://")) return false;
  return isPathFlag(FILE_FLAGS[key]) || (FILE_FLAGS[key].placeholder === "PATH" && text.includes("/"));
}

/** It holds no secret. */
export function settingsDocument(flags: string[], folder: string): Record<string, unknown> {
  const entries = Object.entries(savedFlags as Flags).flatMap(([key, flag]) => {
    const values = SECRET_KEYS.includes(key) ? [] : valuesOfFlag(flags, flagName(key));
    if (values.length === 0) return [];
    const single = !flag.placeholder
      ? flag.read(values)
      : /^(0|[1-9]\d{0,14})$/.test(values[0])
      ? +values[0]
      : values[0];
    return [[flagName(key).slice(2), key === "peers" ? values[0].split(",") : flag.repeatable ? values : single]];
  });
  return { ...folder !== NODE_DIR && { "node-dir": folder }, ...Object.fromEntries(entries) };
}

export async function formatSettings(flags: string[], folder: string): Promise<string[]> {
  // In the bundle's pieces, a CommonJS package has only its default export.
  const { stringify } = (await import("yaml")).default;
  const has = (flag: string): boolean => valuesOfFlag(flags, flag).length > 0;
  const secrets = [
    "--token-file",
    ...has("--user") ? ["--password-file"] : [],
    ...SECRET_KEYS.map(flagName).filter(has),
  ];
  return [
    `# On a new machine, give these too: ${secrets.join(", ")}`,
    ...stringify(settingsDocument(flags, folder), { lineWidth: 0, version: "1.1" }).trimEnd().split("\n"),
  ];
}
