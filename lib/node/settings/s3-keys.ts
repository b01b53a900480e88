// The keys with which a node saves its backups to S3.
import { parseSections } from "../../backup/store/aws-profile.ts";
import { QuorateError } from "../../core/errors.ts";
import { quote } from "../../core/text.ts";
import type { Environment } from "../../discovery/choose.ts";
import { readSecretText } from "../../sys/files.ts";
import { valuesOfFlag } from "../rules/flags.ts";
import type { Configuration } from "../rules/state.ts";

const KEY_NAMES = ["aws_access_key_id", "aws_secret_access_key", "aws_session_token"];
const DEFAULT_PROFILE = "default";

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

/** `env`, with the node's keys in place of any others. */
export function withOwnKeys({ flags, secrets }: Configuration, env: Environment): Environment {
  if (valuesOfFlag(flags, "--s3-credentials-file").length === 0) return env;
  const keys = parseSections(secrets.s3Credentials ?? "").get(DEFAULT_PROFILE);
  if (keys) {
    return { ...env, ...Object.fromEntries(KEY_NAMES.map((name) => [name.toUpperCase(), keys.get(name) ?? ""])) };
  }
  if (!valuesOfFlag(flags, "--snapshot-to").some((location) => /^s3:/i.test(location))) return env;
  throw new QuorateError(
    "usage",
    "the node's copy of its S3 keys is missing or damaged; give --s3-credentials-file again",
  );
}
