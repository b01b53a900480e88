// k3s's key name and encryption for its bootstrap data.
import { Buffer } from "node:buffer";
import { createCipheriv, createDecipheriv, createHash, pbkdf2Sync } from "node:crypto";
import { orUndefined } from "../core/errors.ts";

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
