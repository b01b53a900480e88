import { Buffer } from "node:buffer";
import { createHash } from "node:crypto";
import { hasBoltMagic, HEAD_BYTES, parseMeta } from "./bolt.ts";
import { describeOtherFile } from "./other-files.ts";
import { TELLING_BYTES } from "./packing.ts";
import { Damage } from "./source.ts";

const DIGEST_BYTES = 32;
const SECTOR_BYTES = 512;

/** As etcd tells a snapshot from a bare database. */
export function endsInChecksum(size: number): boolean {
  return size % SECTOR_BYTES === DIGEST_BYTES;
}

/** Checks a snapshot as it passes: a bbolt database, then the SHA-256 of that database. */
export class SnapshotCheck {
  readonly #hash = createHash("sha256");
  readonly #head = Buffer.alloc(HEAD_BYTES);
  /** The last bytes seen, which are not hashed until more follow. */
  #tail: Buffer = Buffer.alloc(0);
  size = 0;

  /** The length of the database by its own first pages, once `HEAD_BYTES` have passed. */
  get usedBytes(): number | undefined {
    return parseMeta(this.#head)?.usedBytes;
  }

  update(chunk: Uint8Array): void {
    const before = this.size;
    this.size += chunk.length;
    if (before < HEAD_BYTES) {
      this.#head.set(chunk.subarray(0, HEAD_BYTES - before), before);
      if (this.size >= HEAD_BYTES) this.#requireDatabase();
    }
    const bytes = chunk.length < DIGEST_BYTES ? Buffer.concat([this.#tail, chunk]) : chunk;
    if (bytes === chunk) this.#hash.update(this.#tail);
    const held = Math.max(0, bytes.length - DIGEST_BYTES);
    this.#hash.update(bytes.subarray(0, held));
    this.#tail = Buffer.from(bytes.subarray(held));
  }

  /** Gives the SHA-256 in hex, or throws what is wrong. A bare database has none of its own, so it gets the file's. */
  finish({ allowBare = false } = {}): { sha256: string; bare: boolean } {
    this.#requireDatabase();
    const { usedBytes } = this;
    if (endsInChecksum(this.size) && this.size > (usedBytes ?? 0)) {
      const digest = this.#hash.digest();
      if (digest.equals(this.#tail)) return { sha256: digest.toString("hex"), bare: false };
      throw new Damage("checksum", "its content does not match its SHA-256, so it is damaged");
    }
    if (usedBytes === undefined) throw new Damage("database", "its first pages are damaged or cut short");
    if (this.size >= usedBytes && this.size % SECTOR_BYTES === 0) {
      if (allowBare) return { sha256: this.#hash.update(this.#tail).digest("hex"), bare: true };
      throw new Damage(
        "no-checksum",
        "it is a bare database with no checksum, such as a copy of member/snap/db, and cannot be verified",
      );
    }
    const expected = usedBytes + DIGEST_BYTES;
    throw this.size < expected
      ? new Damage("cut", `it is cut short: it has ${this.size} of ${expected} bytes`)
      : new Damage("checksum", `it has ${this.size - expected} bytes too many, so it is damaged`);
  }

  #requireDatabase(): void {
    if (this.size === 0) throw new Damage("cut", "it is empty");
    if (hasBoltMagic(this.#head) || parseMeta(this.#head)) return;
    throw new Damage("not-a-snapshot", describeOtherFile(this.#head.subarray(0, Math.min(this.size, TELLING_BYTES))));
  }
}
