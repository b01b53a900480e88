// k3s's bootstrap data: its key name, encryption and plain form, and how two copies of it differ.
import { Buffer } from "node:buffer";
import { createCipheriv, createDecipheriv, createHash, pbkdf2Sync } from "node:crypto";
import { orUndefined, QuorateError } from "../core/errors.ts";
import { tryParseJson, valueAt } from "../core/json.ts";

export const BOOTSTRAP_PREFIX = "/bootstrap";
const SALT_BYTES = 8;
const NONCE_BYTES = 12;
const TAG_BYTES = 16;
export const RANDOM_BYTES = SALT_BYTES + NONCE_BYTES;

export function bootstrapKey(passphrase: string): string {
  return `${BOOTSTRAP_PREFIX}/${createHash("sha256").update(passphrase).digest("hex").slice(0, 12)}`;
}

/** The salt's hex digits are themselves the salt; they are not decoded. */
function aesKey(passphrase: string, salt: string): Buffer {
  return pbkdf2Sync(passphrase, salt, 4096, 32, "sha1");
}

/** `random` is `RANDOM_BYTES` fresh bytes: the salt, then the nonce. */
export function seal(passphrase: string, plaintext: string, random: Uint8Array): string {
  const salt = Buffer.from(random.subarray(0, SALT_BYTES)).toString("hex");
  const nonce = random.subarray(SALT_BYTES);
  const cipher = createCipheriv("aes-256-gcm", aesKey(passphrase, salt), nonce);
  const sealed = Buffer.concat([nonce, cipher.update(plaintext, "utf8"), cipher.final(), cipher.getAuthTag()]);
  return `${salt}:${sealed.toString("base64")}`;
}

/** Undefined when the value is damaged, or sealed with another passphrase. */
export function unseal(passphrase: string, value: string): string | undefined {
  const [salt, encoded = ""] = value.split(":", 2);
  const sealed = Buffer.from(encoded, "base64");
  if (sealed.length < NONCE_BYTES + TAG_BYTES) return undefined;
  return orUndefined(() => {
    const decipher = createDecipheriv("aes-256-gcm", aesKey(passphrase, salt), sealed.subarray(0, NONCE_BYTES));
    decipher.setAuthTag(sealed.subarray(-TAG_BYTES));
    return Buffer.concat([decipher.update(sealed.subarray(NONCE_BYTES, -TAG_BYTES)), decipher.final()]).toString();
  });
}

/** Each field's path under the `server` folder. A path never comes from the stored data. */
export const PATHS = {
  ClientCA: "tls/client-ca.crt",
  ClientCAKey: "tls/client-ca.key",
  ETCDPeerCA: "tls/etcd/peer-ca.crt",
  ETCDPeerCAKey: "tls/etcd/peer-ca.key",
  ETCDServerCA: "tls/etcd/server-ca.crt",
  ETCDServerCAKey: "tls/etcd/server-ca.key",
  EncryptionConfig: "cred/encryption-config.json",
  EncryptionHash: "cred/encryption-state.json",
  IPSECKey: "cred/ipsec.psk",
  PasswdFile: "cred/passwd",
  RequestHeaderCA: "tls/request-header-ca.crt",
  RequestHeaderCAKey: "tls/request-header-ca.key",
  ServerCA: "tls/server-ca.crt",
  ServerCAKey: "tls/server-ca.key",
  ServiceKey: "tls/service.key",
} as const;
export type PayloadField = keyof typeof PATHS;
/** In the order in which Go writes a map's keys. */
export const FIELDS: PayloadField[] = (Object.keys(PATHS) as PayloadField[]).sort();

export interface BootstrapFile {
  content: Buffer;
  /** Early releases stored none. */
  modified?: Date;
}
export type Payload = Partial<Record<PayloadField, BootstrapFile>>;

const GO_ZERO_TIME = "0001-01-01T00:00:00Z";

export function encodePayload(payload: Payload): string {
  const entries = FIELDS.flatMap((field) => {
    const file = payload[field];
    // Go leaves out the zeros at the end of a fraction.
    const timestamp = file?.modified?.toISOString().replace(/\.?0*Z$/, "Z") ?? GO_ZERO_TIME;
    return file ? [[field, { Timestamp: timestamp, Content: file.content.toString("base64") }]] : [];
  });
  return `${JSON.stringify(Object.fromEntries(entries))}\n`;
}

/** Fields that it does not know are skipped, as in k3s. */
export function decodePayload(text: string): Payload {
  const damaged = (what: string): Error => new QuorateError("failed", `the stored bootstrap data is damaged: ${what}`);
  const document = tryParseJson(text);
  const payload: Payload = {};
  for (const field of FIELDS) {
    const entry = valueAt(document, field);
    if (entry === undefined || entry === null) continue;
    const encoded = typeof entry === "string" ? entry : valueAt(entry, "Content");
    if (encoded === null) continue;
    const content = Buffer.from(typeof encoded === "string" ? encoded : "", "base64");
    if (content.toString("base64") !== encoded) throw damaged(`${field} is not base64`);
    const timestamp = valueAt(entry, "Timestamp") ?? GO_ZERO_TIME;
    const modified = new Date(typeof timestamp === "string" ? timestamp : NaN);
    if (Number.isNaN(modified.getTime())) throw damaged(`the time of ${field} is not a time`);
    payload[field] = { content, modified: modified.getTime() < 0 ? undefined : modified };
  }
  if (Object.keys(payload).length === 0) throw damaged("it has none of k3s's files");
  return payload;
}

export interface FileState {
  path: string;
  /** Of the local file. `newer` and `older` differ in content; a stored file with no time counts as the older. */
  state: "same" | "missing" | "older" | "newer" | "not-stored";
}

export function compareFiles(local: Payload, stored: Payload): (FileState & { field: PayloadField })[] {
  return FIELDS.filter((field) => local[field] ?? stored[field])
    .map((field) => ({ field, path: PATHS[field], state: stateOf(local[field], stored[field]) }));
}

function stateOf(local: BootstrapFile | undefined, stored: BootstrapFile | undefined): FileState["state"] {
  if (!local) return "missing";
  if (!stored) return "not-stored";
  if (local.content.equals(stored.content)) return "same";
  return local.modified && stored.modified && local.modified <= stored.modified ? "older" : "newer";
}
