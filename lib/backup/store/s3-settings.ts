import { join, resolve } from "node:path";
import { isIp } from "../../core/endpoint.ts";
import { QuorateError } from "../../core/errors.ts";
import { quote } from "../../core/text.ts";
import { loadTlsFiles } from "../../net/tls-files.ts";
import { readInputText, statIfExists } from "../../sys/files.ts";
import { quoteWithoutKeys } from "../format/names.ts";

export interface S3Flags {
  s3Endpoint?: string;
  s3Region?: string;
  s3Cacert?: string;
  s3Addressing?: "auto" | "path" | "virtual";
  s3Proxy?: string;
}

export interface S3Settings {
  bucket: string;
  endpoint: string;
  /** Keys follow this, after a slash. */
  bucketUrl: string;
  region: string;
  ca?: string;
  /** Absolute. */
  caFile?: string;
  proxy?: string;
  credentials: { accessKeyId: string; secretAccessKey: string; sessionToken?: string };
}

type Profile = Map<string, string>;

/** The sections of AWS's credentials or config file. Nested settings are read as if they were the section's own. */
export function parseProfiles(text: string): Map<string, Profile> {
  const profiles = new Map<string, Profile>();
  let profile: Profile | undefined;
  for (const line of text.split("\n").map((written) => written.replace(/(^|\s)[#;].*/s, "").trim())) {
    const equals = line.indexOf("=");
    if (line.startsWith("[") && line.endsWith("]")) {
      const name = line.slice(1, -1).trim().replace(/^profile\s+/, "");
      profiles.set(name, profile = profiles.get(name) ?? new Map());
    } else if (equals > 0) {
      const value = line.slice(equals + 1).trim().replace(/^(["'])(.*)\1$/, "$2");
      if (value !== "") profile?.set(line.slice(0, equals).trim().toLowerCase(), value);
    }
  }
  return profiles;
}

/** A flag wins over AWS's variable, and that over the profile. Nothing is asked of the network. */
export async function loadS3Settings(bucket: string, flags: S3Flags, env: Record<string, string>): Promise<S3Settings> {
  const variable = (...names: string[]): string | undefined => names.map((name) => env[name]?.trim()).find(Boolean);
  const profileName = variable("AWS_PROFILE", "AWS_DEFAULT_PROFILE") ?? "default";
  const readProfile = async (named: string | undefined, usual: string): Promise<Profile> => {
    const path = named ?? join(env.HOME || "/root", ".aws", usual);
    if (!await statIfExists(path).catch(() => undefined)) return new Map();
    return parseProfiles(await readInputText(path, `AWS's ${usual} file`)).get(profileName) ?? new Map();
  };
  const credentialsFile = variable("AWS_SHARED_CREDENTIALS_FILE");
  const profile = new Map([
    ...await readProfile(variable("AWS_CONFIG_FILE"), "config"),
    ...await readProfile(credentialsFile, "credentials"),
  ]);

  // The keys come from one place: half of a pair from each would only be refused by the server.
  const fromVariables = variable("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY") !== undefined;
  const credential = (name: string): string | undefined =>
    fromVariables ? variable(name.toUpperCase()) : profile.get(name);
  const accessKeyId = credential("aws_access_key_id");
  const secretAccessKey = credential("aws_secret_access_key");
  const sessionToken = credential("aws_session_token");
  if (accessKeyId === undefined || secretAccessKey === undefined) {
    const file = quote(credentialsFile ?? "~/.aws/credentials");
    throw new QuorateError(
      "usage",
      "no S3 credentials: set both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, " +
        `or neither and give both keys in the profile ${quote(profileName)} of ${file}`,
    );
  }
  if (/[^ -~]/.test(accessKeyId + (sessionToken ?? ""))) {
    throw new QuorateError("usage", "the S3 access key or session token has a character outside ASCII; copy it again");
  }

  const region = flags.s3Region ?? variable("AWS_REGION", "AWS_DEFAULT_REGION") ?? profile.get("region") ?? "us-east-1";
  if (!/^[\w-]{1,64}$/.test(region)) throw new QuorateError("usage", `${quote(region)} is not an S3 region`);
  const endpoint = parseServer(
    flags.s3Endpoint ?? variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL") ?? profile.get("endpoint_url") ??
      `s3.${region}.amazonaws.com${region.startsWith("cn-") ? ".cn" : ""}`,
  );
  const cacert = flags.s3Cacert ?? variable("AWS_CA_BUNDLE") ?? profile.get("ca_bundle");
  if (flags.s3Proxy !== undefined && !/^https?:$/.test(URL.parse(flags.s3Proxy)?.protocol ?? "")) {
    throw new QuorateError("usage", "--s3-proxy is not a URL like http://proxy.example:3128");
  }
  if (flags.s3Proxy?.includes("@")) {
    throw new QuorateError("usage", "--s3-proxy must hold no password: other users can read a command line");
  }
  return {
    bucket,
    endpoint: endpoint.href.replace(/\/$/, ""),
    bucketUrl: bucketUrl(endpoint, bucket, flags.s3Addressing ?? profile.get("addressing_style")),
    region,
    ca: (await loadTlsFiles({ cacert })).ca,
    caFile: cacert && resolve(cacert),
    proxy: flags.s3Proxy,
    credentials: { accessKeyId, secretAccessKey, sessionToken },
  };
}

function parseServer(text: string): URL {
  const url = URL.parse(text.includes("://") ? text.trim() : `https://${text.trim()}`);
  if (url && /^https?:$/.test(url.protocol) && !/[@?#]/.test(text)) return url;
  throw new QuorateError(
    "usage",
    `${quoteWithoutKeys(text)} is not an S3 endpoint; write it like https://s3.example.com:9000`,
  );
}

function bucketUrl(endpoint: URL, bucket: string, addressing: string = "auto"): string {
  const path = endpoint.pathname.replace(/\/$/, "");
  // A dot in the bucket's name would not match Amazon's wildcard certificate.
  const virtual = addressing === "auto"
    ? /\.amazonaws\.com(\.cn)?$/.test(endpoint.hostname) && /^[a-z\d-]{3,63}$/.test(bucket)
    : addressing === "virtual";
  if (!virtual) return `${endpoint.origin}${path}/${bucket}`;
  if (isIp(endpoint.hostname)) {
    throw new QuorateError("usage", "virtual addressing needs an S3 endpoint with a name; give --s3-addressing path");
  }
  return `${endpoint.protocol}//${bucket}.${endpoint.host}${path}`;
}
