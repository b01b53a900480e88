import { resolve } from "node:path";
import { isIp } from "../../core/endpoint.ts";
import { QuorateError } from "../../core/errors.ts";
import { quote } from "../../core/text.ts";
import { loadTlsFiles } from "../../net/tls-files.ts";
import { quoteWithoutKeys } from "../format/names.ts";
import { type AwsSettings, readProfile } from "./aws-profile.ts";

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

/** A flag wins over AWS's variable, and that over the profile. Nothing is asked of the network. */
export async function loadS3Settings(bucket: string, flags: S3Flags, env: Record<string, string>): Promise<S3Settings> {
  const variable = (...names: string[]): string | undefined => names.map((name) => env[name]?.trim()).find(Boolean);
  const profileName = variable("AWS_PROFILE", "AWS_DEFAULT_PROFILE") ?? "default";
  const credentialsFile = variable("AWS_SHARED_CREDENTIALS_FILE");
  const found = await readProfile(profileName, env);
  const profile: AwsSettings = found ?? new Map();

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
  const ignored = variable("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS") ?? profile.get("ignore_configured_endpoint_urls");
  const configured = variable("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL") ?? profile.get("s3.endpoint_url") ??
    profile.get("endpoint_url");
  const server = flags.s3Endpoint ?? (ignored?.toLowerCase() === "true" ? undefined : configured);
  // The profile that was meant may name another server than Amazon's.
  if (server === undefined && !found && profileName !== "default") {
    throw new QuorateError("usage", `AWS's files have no profile ${quote(profileName)}; check AWS_PROFILE`);
  }
  const endpoint = parseServer(server ?? `s3.${region}.amazonaws.com${region.startsWith("cn-") ? ".cn" : ""}`);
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
    bucketUrl: bucketUrl(
      endpoint,
      bucket,
      flags.s3Addressing ?? profile.get("s3.addressing_style") ?? profile.get("addressing_style"),
    ),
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
