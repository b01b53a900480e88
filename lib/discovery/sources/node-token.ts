// The token of managed nodes. The supervisors' CA derives from it, so its holders know each other by ordinary TLS.
import { Buffer } from "node:buffer";
import { createHash, createPrivateKey, hkdfSync, randomBytes } from "node:crypto";
import type { Signer } from "../../net/x509.ts";

export const NODE_SUPERVISOR_PORT = 23792;
/** A node must be able to tell another that its clock is wrong, so no clock fails these certificates. */
export const ALWAYS_VALID = { fromMs: 0, untilMs: Date.UTC(9999, 0) };
// PKCS #8 for an Ed25519 key, up to its 32 bytes.
const ED25519_PREFIX = Buffer.from("302e020100300506032b657004220420", "hex");

export function newNodeToken(): string {
  return `Q1${randomBytes(32).toString("hex")}`;
}

export function isNodeToken(text: string): boolean {
  return /^Q1[\da-f]{64}$/.test(text);
}

/** A name for a token that gives nothing of it away. */
export function tokenIdOf(token: string): string {
  return createHash("sha256").update(token).digest("hex").slice(0, 12);
}

/** The same bytes for the same token, on every node and in every release. */
export function supervisorsCa(token: string): Promise<Signer> {
  if (!derived.has(token)) derived.set(token, deriveCa(token));
  return derived.get(token)!;
}

const derived = new Map<string, Promise<Signer>>();

async function deriveCa(token: string): Promise<Signer> {
  const seed = Buffer.from(hkdfSync("sha256", token, "", "quorate supervisors' CA 1", 32));
  const key = createPrivateKey({ key: Buffer.concat([ED25519_PREFIX, seed]), type: "pkcs8", format: "der" })
    .export({ type: "pkcs8", format: "pem" }) as string;
  const { makeCertificate } = await import("../../net/x509.ts");
  return {
    key,
    cert: await makeCertificate({ key, commonName: "quorate supervisors", serial: "01", ...ALWAYS_VALID }),
  };
}
