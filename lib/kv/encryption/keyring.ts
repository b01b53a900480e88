import { Buffer } from "node:buffer";
import { randomBytes } from "node:crypto";
import { orUndefined, QuorateError } from "../../core/errors.ts";
import { printable, quote } from "../../core/text.ts";
import { readInputText } from "../../sys/files.ts";
import { isText, quoteKey } from "../escape.ts";
import { type Keyspace, startsWith } from "../keyspace.ts";
import { CIPHERS } from "./ciphers.ts";
import { type EncryptionConfig, type LocalKey, parseEncryptionConfig, ruleFor, type Transformer } from "./config.ts";
import { describeEnvelope, envelopeOf, hasObjectMark, isEncrypted } from "./envelope.ts";
import { formatResource, type Resource, resourceOf } from "./resource.ts";

export type Opened =
  | {
    plain: Buffer;
    /** It was stored the way that a write would store it now. */
    current: boolean;
    /** aescbc has no checksum, and these bytes may be what a wrong key made of the value. */
    doubtful: boolean;
  }
  | { plain?: undefined; problem: string };

const UNENCRYPTED: Transformer[] = [{ provider: "identity" }];
const NO_RESOURCE = "its resource cannot be told from the key; give the API server's --etcd-prefix as --key-prefix";

/** Opens and seals values as an API server with this configuration would. */
export class Keyring {
  readonly #root: string;

  constructor(readonly config: EncryptionConfig, keyspace: Keyspace) {
    this.#root = keyspace.root.toString();
  }

  static async load(path: string, keyspace: Keyspace): Promise<Keyring> {
    const what = "the encryption configuration";
    return new Keyring(parseEncryptionConfig(await readInputText(path, what), `${what} ${quote(path)}`), keyspace);
  }

  open(key: Buffer, stored: Buffer): Opened {
    const resource = resourceOf(key.toString(), this.#root);
    const rule = (resource && ruleFor(this.config, resource)) ?? UNENCRYPTED;
    if (!isEncrypted(stored)) {
      const index = rule.findIndex(({ provider }) => provider === "identity");
      if (index >= 0) return { plain: stored, current: index === 0, doubtful: false };
      return { problem: `the file has no identity provider for ${nameOf(resource!)}` };
    }
    const candidates = rule.filter((each): each is LocalKey => "prefix" in each && startsWith(stored, each.prefix));
    let guess: Opened | undefined;
    for (const candidate of candidates) {
      const plain = tryKey(candidate, key, stored);
      if (!plain) continue;
      const doubtful = candidate.provider === "aescbc" && !isConvincing(plain);
      if (!doubtful) return { plain, current: candidate === rule[0], doubtful };
      guess ??= { plain, current: candidate === rule[0], doubtful };
    }
    if (guess) return guess;
    if (candidates.length > 0) return { problem: "the file's key of that name is another, or the value is damaged" };
    if (envelopeOf(stored).provider === "kms") return { problem: "only the KMS can open it; ask the API server" };
    return { problem: resource ? `the file has no such key for ${nameOf(resource)}` : NO_RESOURCE };
  }

  mustOpen(key: Buffer, stored: Buffer): Extract<Opened, { plain: Buffer }> {
    const opened = this.open(key, stored);
    if (opened.plain) return opened;
    const envelope = envelopeOf(stored);
    const message = `cannot open ${quoteKey(key)}, stored with ${describeEnvelope(envelope)}: ${opened.problem}`;
    throw new QuorateError("failed", message, { details: { ...envelope } });
  }

  /** Says so if no rule takes this key's resource, as after a slip in the key or its prefix. */
  uncovered(key: Buffer): string | undefined {
    const resource = resourceOf(key.toString(), this.#root);
    if (!resource || ruleFor(this.config, resource)) return undefined;
    return `the encryption configuration has no rule for ${nameOf(resource)}`;
  }

  seal(key: Buffer, plain: Buffer): Buffer {
    const cannot = (kind: "usage" | "refused", why: string): QuorateError =>
      new QuorateError(kind, `cannot encrypt ${quoteKey(key)}: ${why}`);
    const resource = resourceOf(key.toString(), this.#root);
    if (!resource) throw cannot("usage", NO_RESOURCE);
    const [writer] = ruleFor(this.config, resource) ?? UNENCRYPTED;
    if (writer.provider === "identity") return plain;
    if (writer.provider === "kms") {
      throw cannot("refused", `${describeEnvelope(writer)} writes ${nameOf(resource)}; go through the API server`);
    }
    const cipher = CIPHERS[writer.provider];
    const nonce = randomBytes(cipher.nonceBytes);
    return Buffer.concat([writer.prefix, nonce, cipher.seal(writer.secret, nonce, plain, key)]);
  }
}

function nameOf(resource: Resource): string {
  return printable(formatResource(resource));
}

function tryKey({ provider, secret, prefix }: LocalKey, key: Buffer, stored: Buffer): Buffer | undefined {
  const cipher = CIPHERS[provider];
  const start = prefix.length + cipher.nonceBytes;
  // Each cipher adds a block or a tag of 16 bytes.
  if (stored.length < start + 16) return undefined;
  return orUndefined(() => cipher.open(secret, stored.subarray(prefix.length, start), stored.subarray(start), key));
}

/** A wrong CBC key gives valid padding once in 256 times, but hardly ever an object, text, or four bytes of it. */
function isConvincing(plain: Buffer): boolean {
  return hasObjectMark(plain) || plain.length % 16 <= 12 || isText(plain);
}
