import { Buffer } from "node:buffer";
import { QuorateError } from "../core/errors.ts";
import { quoteKey } from "./escape.ts";

const MAX_KEY_BYTES = 64_000;
const SLASH = 0x2f;

/** The keys under `--key-prefix`, or all of them. The operator's names are relative to it. */
export class Keyspace {
  /** Ends with one slash, so that /registry does not cover /registry2. Empty with no prefix. */
  readonly root: Buffer;

  constructor(prefix?: string) {
    if (prefix?.includes("\ufffd")) throw new QuorateError("usage", "--key-prefix is not valid UTF-8");
    this.root = Buffer.from(prefix === undefined ? "" : `${prefix.replace(/\/+$/, "")}/`);
  }

  /** The key in etcd for a name, or the start of one. */
  prefix(name: Buffer): Buffer {
    const { root } = this;
    if (name.length > MAX_KEY_BYTES) throw new QuorateError("usage", `a key has at most ${MAX_KEY_BYTES} bytes`);
    if (root.length > 1 && root[0] === SLASH && startsWith(Buffer.concat([name, Buffer.of(SLASH)]), root)) {
      throw new QuorateError("usage", `${quoteKey(name)} already starts with --key-prefix; leave one of the two out`);
    }
    return Buffer.concat([root, root.length > 0 && name[0] === SLASH ? name.subarray(1) : name]);
  }

  /** An empty name is refused: it is usually a shell variable that was never set. */
  key(name: Buffer): Buffer {
    if (name.length === 0) throw new QuorateError("usage", "the key is empty");
    return this.prefix(name);
  }

  /** A name that `key` turns back into this key. */
  name(key: Buffer): Buffer {
    const { length } = this.root;
    if (length === 0) return key;
    return key.subarray(key.length === length || key[length] === SLASH ? length - 1 : length);
  }
}

export function startsWith(bytes: Uint8Array, start: Uint8Array): boolean {
  for (let index = 0; index < start.length; index++) if (bytes[index] !== start[index]) return false;
  return true;
}
