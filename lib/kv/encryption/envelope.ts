import { Buffer } from "node:buffer";
import { quote } from "../../core/text.ts";
import { startsWith } from "../keyspace.ts";

/** What a stored value says of its own encryption. */
export interface Envelope {
  /** `identity` for a value that is not encrypted. */
  provider: string;
  /** For `kms`, the plugin's name. */
  keyName?: string;
}

const ENCRYPTED = Buffer.from("k8s:enc:");
const MAX_PREFIX_BYTES = 512;

export function isEncrypted(stored: Uint8Array): boolean {
  return startsWith(stored, ENCRYPTED);
}

export function envelopeOf(stored: Buffer): Envelope {
  if (!isEncrypted(stored)) return { provider: "identity" };
  const match = /^(\w+):v\d+:([^:]*):/.exec(stored.toString("utf8", ENCRYPTED.length, MAX_PREFIX_BYTES));
  return match ? { provider: match[1], keyName: match[2] } : { provider: "unknown" };
}

export function describeEnvelope({ provider, keyName }: Envelope): string {
  if (keyName === undefined) return `provider ${provider}`;
  return provider === "kms" ? `the kms provider ${quote(keyName)}` : `${provider} key ${quote(keyName)}`;
}

/** It begins as a Kubernetes object in protobuf or in CBOR does. */
export function hasObjectMark(plain: Buffer): boolean {
  return ["k8s\0", "\xd9\xd9\xf7"].some((mark) => plain.toString("latin1", 0, mark.length) === mark);
}
