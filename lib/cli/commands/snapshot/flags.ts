import { resolve } from "node:path";
import { Identities, parseRecipient } from "../../../backup/format/age.ts";
import { parseNamePart } from "../../../backup/format/names.ts";
import { QuorateError } from "../../../core/errors.ts";
import type { Argument } from "../../command.ts";
import type { Context } from "../../context.ts";
import { alsoFromEnv, choice, count, type Flag, parsed, repeated, text, withDefault } from "../../flags.ts";

export const locationArgument: Argument = { name: "LOCATION", help: "a folder, or s3://bucket/prefix" };
export const snapshotArgument: Argument = {
  name: "SNAPSHOT",
  help: "a file or s3://bucket/key, from quorate, etcdctl or k3s; or --latest",
  optional: true,
};

export const s3Flags = alsoFromEnv({
  s3Endpoint: text("URL", "the S3 server (default: $AWS_ENDPOINT_URL_S3, $AWS_ENDPOINT_URL, or Amazon's)"),
  s3Region: text("NAME", "its region (default: $AWS_REGION, or us-east-1)"),
  s3Cacert: text("FILE", "its CA, in PEM (default: $AWS_CA_BUNDLE)"),
  s3Addressing: choice(
    ["auto", "path", "virtual"],
    "the bucket in the URL's path or in its host (default: auto, which is path except at Amazon)",
  ),
  s3Proxy: text("URL", "reach S3 through this HTTP proxy"),
});
export const nodeFlag = alsoFromEnv({
  nodeName: parsed("NAME", "this node, in names and records (default: the host name)", parseNamePart),
});
export const tempDirFlag = alsoFromEnv({
  tempDir: text("DIR", "where a temporary copy goes, if one is needed (default: $TMPDIR, or /var/tmp)"),
});
const identityFile: Flag<Identities | undefined> = {
  help: "the file with the age keys that open an encrypted backup",
  placeholder: "FILE",
  read([path, other]) {
    if (other !== undefined) throw new QuorateError("usage", "give it once, with all the keys in one file");
    return path === undefined ? undefined : new Identities(path);
  },
};

export const identityFlag = alsoFromEnv({ identityFile });

export const encryptToFlag = repeated(parsed("RECIPIENT", "encrypt with age, to this public key", parseRecipient));

export const baseFlag = withDefault(parsed("BASE", "what the snapshots' names start with", parseNamePart), "quorate");
export const keepFlag = count("delete all but the newest N of this node, cluster and base name", 1);
export const latestFlag = text("LOCATION", "in place of SNAPSHOT: the newest one there");

export function nodeName(flags: { nodeName?: string }): string {
  return flags.nodeName ?? parseNamePart(Deno.hostname().toLowerCase());
}

/** Not /tmp, which is often memory. */
export function tempDir(context: Context, flags: { tempDir?: string }): string {
  return resolve(flags.tempDir ?? (context.host.env.TMPDIR || "/var/tmp"));
}
