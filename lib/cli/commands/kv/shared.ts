import { Buffer } from "node:buffer";
import { QuorateError } from "../../../core/errors.ts";
import type { KeyValue } from "../../../etcd/kv.ts";
import type { Keyring } from "../../../kv/encryption/keyring.ts";
import { isText, unescapeBytes } from "../../../kv/escape.ts";
import { Keyspace } from "../../../kv/keyspace.ts";
import { count, text, toggle, type Values } from "../../flags.ts";

export const keyFlags = {
  keyPrefix: text("PREFIX", "keys are relative to this, such as the API server's /registry"),
  escaped: toggle("read \\xNN and \\\\ in the key, as kv list prints them"),
};

export const encryptionConfigFlag = text("FILE", "kube-apiserver's EncryptionConfiguration, in YAML or JSON");
export const printDoubtfulFlag = toggle("print a value that aescbc opens to neither an object nor text");
export const ifRevisionFlag = count("only if the key was last changed at this revision; 0: only if it is absent");

/** The key in etcd that the argument names. */
export function keyArgument(written: string, flags: Values<typeof keyFlags>): { keyspace: Keyspace; key: Buffer } {
  const keyspace = new Keyspace(flags.keyPrefix);
  return { keyspace, key: keyspace.key(nameArgument(written, flags)) };
}

export function nameArgument(written: string, flags: { escaped: boolean }): Buffer {
  // The runtime puts this character in place of any byte of an argument that is not UTF-8, which makes another key.
  if (written.includes("\ufffd")) {
    throw new QuorateError("usage", "the key is not valid UTF-8; give --escaped, and write such bytes as \\xNN");
  }
  return flags.escaped ? unescapeBytes(written) : Buffer.from(written);
}

export async function loadKeyring(path: string | undefined, keyspace: Keyspace): Promise<Keyring | undefined> {
  if (path === undefined) return undefined;
  const { Keyring } = await import("../../../kv/encryption/keyring.ts");
  return await Keyring.load(path, keyspace);
}

function encodingFor(bytes: Buffer): "utf8" | "base64" {
  return isText(bytes) ? "utf8" : "base64";
}

export function keyJson(name: Buffer): { key: string; keyEncoding: string } {
  const keyEncoding = encodingFor(name);
  return { key: name.toString(keyEncoding), keyEncoding };
}

export function entryJson(name: Buffer, value: Buffer | undefined, kv: KeyValue): Record<string, unknown> {
  const { key, keyEncoding } = keyJson(name);
  const { createRevision, modRevision, version } = kv;
  const valueEncoding = value && encodingFor(value);
  const lease = kv.lease && BigInt.asUintN(64, BigInt(kv.lease)).toString(16);
  const text = value?.toString(valueEncoding);
  return { key, keyEncoding, value: text, valueEncoding, createRevision, modRevision, version, lease };
}
