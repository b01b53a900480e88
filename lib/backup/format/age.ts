// Encryption with age. Its library is loaded only when it is needed.
import { Buffer } from "node:buffer";
import { messageOf, QuorateError } from "../../core/errors.ts";
import { quote } from "../../core/text.ts";
import { readInputText } from "../../sys/files.ts";
import { Damage } from "./source.ts";

type Chunks = AsyncIterable<Uint8Array>;

/** Errors do not show the text, which may be the private key. */
export function parseRecipient(text: string): string {
  if (/^age1[a-z\d]{50,2000}$/.test(text.trim())) return text.trim();
  throw new QuorateError("usage", 'give a public key that starts with age1, as "age-keygen -y" prints it');
}

/** A mistyped key must show before anything is read. */
export async function requireRecipients(recipients: string[]): Promise<void> {
  if (recipients.length > 0) await encrypterFor(recipients);
}

async function encrypterFor(recipients: string[]): Promise<import("age-encryption").Encrypter> {
  const encrypter = new (await import("age-encryption")).Encrypter();
  for (const recipient of recipients) {
    try {
      encrypter.addRecipient(recipient);
    } catch {
      throw new QuorateError("usage", `--encrypt-to: ${quote(recipient)} is not a whole public key; copy it again`);
    }
  }
  return encrypter;
}

/** The stream reads ahead, and a source may reuse its buffer. */
async function* copies(chunks: Chunks | Iterable<Uint8Array>): AsyncGenerator<Uint8Array> {
  for await (const chunk of chunks) yield Buffer.from(chunk);
}

export async function* encrypted(chunks: Chunks, recipients: string[]): AsyncGenerator<Uint8Array> {
  yield* await (await encrypterFor(recipients)).encrypt(ReadableStream.from(copies(chunks)));
}

/** The private keys in `--identity-file`. It is read once, since it may be a pipe. */
export class Identities {
  #decrypter?: Promise<import("age-encryption").Decrypter>;

  constructor(readonly path: string) {
    if (/AGE-SECRET-KEY-/i.test(path)) throw new QuorateError("usage", "give the file's path, and not the key itself");
  }

  async #load(): Promise<import("age-encryption").Decrypter> {
    const decrypter = new (await import("age-encryption")).Decrypter();
    const lines = (await readInputText(this.path, "the identity file")).split("\n").map((line) =>
      line.replace(/#.*/, "").trim()
    );
    try {
      const keys = lines.filter(Boolean);
      for (const key of keys) decrypter.addIdentity(key);
      if (keys.length > 0) return decrypter;
    } catch { /* the library's message quotes the key */ }
    throw new QuorateError(
      "usage",
      `${quote(this.path)} must hold keys from age-keygen, one on a line, with no passphrase`,
    );
  }

  async *decrypted(chunks: Chunks): AsyncGenerator<Uint8Array> {
    const decrypter = await (this.#decrypter ??= this.#load());
    let failure: unknown;
    let head: string | undefined;
    async function* watched(): AsyncGenerator<Uint8Array> {
      try {
        for await (const chunk of copies(chunks)) {
          head ??= Buffer.from(chunk.subarray(0, 64)).toString("latin1");
          yield chunk;
        }
      } catch (error) {
        throw failure = error;
      }
    }
    try {
      yield* await decrypter.decrypt(ReadableStream.from(watched()));
    } catch (error) {
      if (failure) throw failure;
      const other = /\n-> (scrypt|ssh-)/.exec(head ?? "")?.[1];
      if (other) {
        const lock = other === "scrypt" ? "a passphrase" : "an SSH key";
        throw new QuorateError("denied", `this backup is encrypted with ${lock}, so age must decrypt it first`);
      }
      if (!/no identity matched/.test(messageOf(error))) {
        throw new Damage("checksum", "its encryption is damaged or cut short");
      }
      throw new QuorateError(
        "denied",
        `no key in ${quote(this.path)} opens this backup; give the one for its --encrypt-to`,
      );
    }
  }
}

export function needsIdentity(place: string): QuorateError {
  return new QuorateError("denied", `${quote(place)} is encrypted with age; give --identity-file`);
}
