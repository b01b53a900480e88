// Certificate authorities and X.509 v3 certificates, made by openssl.
import { randomBytes } from "node:crypto";
import { isIP } from "node:net";
import { join } from "node:path";
import { tool } from "../../scripts/tools/tool.ts";
import { mustRun } from "./process.ts";
import { tempFolder } from "./temp.ts";

/** Paths of PEM files. */
export interface TlsFiles {
  ca: string;
  cert: string;
  key: string;
}

export interface CertificateOptions {
  /** Defaults to the file name. An empty string leaves it out. */
  commonName?: string;
  organization?: string;
  /** IP addresses and DNS names. */
  hosts?: string[];
  /** Defaults to both, which etcd needs of server and peer certificates. */
  usage?: "server" | "client" | "both";
  /** From now; may be fractional, or negative for an expired certificate. */
  days?: number;
  notBefore?: Date;
  keyType?: "ec" | "rsa" | "rsa1024" | "ed25519";
  /** "traditional" is PKCS#1 for RSA and SEC1 for EC. */
  keyFormat?: "pkcs8" | "traditional";
}

export interface Authority {
  cert: string;
  key: string;
  /** Writes NAME.crt and NAME.key beside the authority's files, replacing earlier ones. */
  issue(name: string, options?: CertificateOptions): Promise<TlsFiles>;
}

const DAY_MS = 86_400_000;
const NEW_KEY = {
  ec: ["ec", "-pkeyopt", "ec_paramgen_curve:P-256"],
  rsa: ["rsa:2048"],
  rsa1024: ["rsa:1024"],
  ed25519: ["ed25519"],
};
const USAGE = { server: "serverAuth", client: "clientAuth", both: "serverAuth,clientAuth" };

// `openssl ca` is the only subcommand that takes exact validity dates before OpenSSL 3.4.
const CONFIG = `[req]
distinguished_name = policy
[ca]
default_ca = signer
[signer]
database = index
serial = serial
new_certs_dir = .
default_md = default
policy = policy
[policy]
organizationName = optional
organizationalUnitName = optional
commonName = optional
[extensions]
`;

function timestamp(ms: number): string {
  return new Date(ms).toISOString().replace(/[-:T]|\.\d+/g, "");
}

function leafExtensions({ hosts = [], usage = "both" }: CertificateOptions): string[] {
  const names = hosts.map((host) => `${isIP(host) ? "IP" : "DNS"}:${host}`);
  return [
    "basicConstraints = critical,CA:FALSE",
    "keyUsage = critical,digitalSignature,keyEncipherment",
    `extendedKeyUsage = ${USAGE[usage]}`,
    ...(names.length ? [`subjectAltName = ${names.join(",")}`] : []),
  ];
}

async function certify(
  folder: string,
  name: string,
  options: CertificateOptions,
  issuer?: { cert: string; key: string },
): Promise<{ cert: string; key: string }> {
  const { commonName = name, organization, days = 365, keyType = "ec" } = options;
  const cert = join(folder, `${name}.crt`);
  const key = join(folder, `${name}.key`);
  const extensions = issuer
    ? leafExtensions(options)
    : ["basicConstraints = critical,CA:TRUE", "keyUsage = critical,digitalSignature,keyCertSign"];
  using work = tempFolder();
  work.write("config", CONFIG + extensions.join("\n"));
  work.write("index", "");
  work.write("serial", `1${randomBytes(8).toString("hex").slice(1)}\n`);
  const program = await tool("openssl");
  const openssl = (...args: string[][]): Promise<unknown> => mustRun(program, args.flat(), { cwd: work.path });

  const subject = (organization ? `/O=${organization}` : "") + (commonName ? `/CN=${commonName}` : "/OU=tests");
  await openssl(
    ["req", "-new", "-config", "config", "-nodes", "-subj", subject, "-out", "request"],
    ["-keyout", "key", "-newkey", ...NEW_KEY[keyType]],
  );
  const notAfter = Date.now() + days * DAY_MS;
  const notBefore = options.notBefore?.getTime() ?? Math.min(Date.now(), notAfter) - DAY_MS;
  await openssl(
    ["ca", "-batch", "-notext", "-config", "config", "-extensions", "extensions", "-in", "request", "-out", cert],
    ["-startdate", timestamp(notBefore), "-enddate", timestamp(notAfter)],
    issuer ? ["-cert", issuer.cert, "-keyfile", issuer.key] : ["-selfsign", "-keyfile", "key"],
  );
  if (options.keyFormat === "traditional") await openssl(["pkey", "-traditional", "-in", "key", "-out", key]);
  else await Deno.copyFile(work.file("key"), key);
  return { cert, key };
}

export async function createAuthority(
  folder: string,
  name = "ca",
  options: CertificateOptions = {},
): Promise<Authority> {
  await Deno.mkdir(folder, { recursive: true });
  const own = await certify(folder, name, { days: 3650, ...options });
  return {
    ...own,
    issue: async (name, options = {}) => ({ ca: own.cert, ...await certify(folder, name, options, own) }),
  };
}

/** The files' contents, in the shape that `node:tls` takes. */
export function readPems({ ca, cert, key }: TlsFiles): { ca: string; cert: string; key: string } {
  return { ca: Deno.readTextFileSync(ca), cert: Deno.readTextFileSync(cert), key: Deno.readTextFileSync(key) };
}

export function httpClient(tls?: TlsFiles): Deno.HttpClient {
  if (!tls) return Deno.createHttpClient({});
  const { ca, cert, key } = readPems(tls);
  return Deno.createHttpClient({ caCerts: [ca], cert, key, http2: false });
}
