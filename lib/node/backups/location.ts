// The location of a node's own backups, and its keys.
import { parseSections } from "../../backup/store/aws-profile.ts";
import { openStore } from "../../backup/store/location.ts";
import { proveWritable } from "../../backup/store/probe.ts";
import type { Store } from "../../backup/store/store.ts";
import { messageOf, QuorateError } from "../../core/errors.ts";
import { quote } from "../../core/text.ts";
import { readSecretText } from "../../sys/files.ts";
import type { Reporting } from "../../sys/log.ts";
import type { NodeFolder } from "../state/folder.ts";
import type { NodeSettings } from "../state/settings.ts";

export const S3_CREDENTIALS_FILE = "s3-credentials";
const KEY_NAMES = ["aws_access_key_id", "aws_secret_access_key", "aws_session_token"];
const DEFAULT_PROFILE = "default";

type Environment = Record<string, string>;

/** The default profile of AWS's credentials file, or its only one, as such a file with nothing but the keys. */
export async function readS3Credentials(path: string): Promise<string> {
  const sections = parseSections(await readSecretText(path, "the S3 credentials file"));
  const profile = sections.get(DEFAULT_PROFILE) ?? (sections.size === 1 ? [...sections.values()][0] : undefined);
  if (!profile?.has(KEY_NAMES[0]) || !profile.has(KEY_NAMES[1])) {
    const needs = `the section [${DEFAULT_PROFILE}], or only one, with ${KEY_NAMES[0]} and ${KEY_NAMES[1]}`;
    throw new QuorateError(
      "usage",
      `--s3-credentials-file: ${quote(path)} must be AWS's credentials file, and have ${needs}`,
    );
  }
  const lines = KEY_NAMES.filter((name) => profile.has(name)).map((name) => `${name} = ${profile.get(name)}`);
  return [`[${DEFAULT_PROFILE}]`, ...lines].join("\n");
}

/** `env`, with the node's keys in place of any others. `unsaved` are keys that are not in its folder yet. */
export async function withOwnKeys(
  folder: NodeFolder,
  { snapshots }: NodeSettings,
  env: Environment,
  unsaved?: string,
): Promise<Environment> {
  if (unsaved === undefined && (!snapshots.hasS3Credentials || "folder" in snapshots.location)) return env;
  const keys = parseSections(unsaved ?? await folder.readText(S3_CREDENTIALS_FILE) ?? "").get(DEFAULT_PROFILE);
  if (!keys) {
    throw new QuorateError(
      "usage",
      `${quote(folder.at(S3_CREDENTIALS_FILE))} holds no keys; give --s3-credentials-file again`,
    );
  }
  return { ...env, ...Object.fromEntries(KEY_NAMES.map((name) => [name.toUpperCase(), keys.get(name) ?? ""])) };
}

/** `env` has its keys. */
export function openOwnLocation(
  { snapshots: { location, s3Flags } }: NodeSettings,
  options: Reporting & { env: Environment; create: boolean },
): Promise<Store> {
  return openStore(location, { ...options, s3Flags });
}

/** Refuses a location that this process cannot write to with these keys. A dry run only reads. */
export async function requireUsableLocation(
  settings: NodeSettings,
  options: Reporting & { env: Environment; dryRun: boolean },
): Promise<void> {
  try {
    using store = await openOwnLocation(settings, { ...options, create: !options.dryRun });
    if (!options.dryRun) await proveWritable(store, settings.name, options.env.TMPDIR || "/var/tmp");
    else if (store.s3) await store.list(() => false);
  } catch (cause) {
    options.signal.throwIfAborted();
    throw unusableLocation(messageOf(cause), cause);
  }
}

export function unusableLocation(why: string, cause?: unknown): QuorateError {
  const remedy = why.startsWith("no S3 credentials") ? "it has no S3 credentials; give --s3-credentials-file" : why;
  return new QuorateError("usage", `the node cannot save its backups to --snapshot-to: ${remedy}`, { cause });
}
