import { Buffer, isUtf8 } from "node:buffer";
import { QuorateError } from "../core/errors.ts";
import { printable, quote } from "../core/text.ts";

const BACKSLASH = 0x5c;
export const MAX_ESCAPE_GROWTH = 4;

// Each byte's spelling as one word, and its length: on ciphertext, a branch per byte would mostly be mispredicted.
const SPELLINGS = Array.from({ length: 256 }, (_, byte) => {
  if (byte === BACKSLASH) return "\\\\";
  return byte >= 0x20 && byte < 0x7f ? String.fromCharCode(byte) : `\\x${byte.toString(16).padStart(2, "0")}`;
});
const WORDS = Int32Array.from(SPELLINGS, (text) => Buffer.from(text.padEnd(4)).readInt32LE());
const LENGTHS = Uint8Array.from(SPELLINGS, (text) => text.length);

/**
 * Copies `bytes` to `target` at `at`, and returns where it stopped. Text stays, a backslash is doubled, and any other
 * byte becomes \xNN: the result is one line, safe on a terminal, and `printf %b` undoes it.
 */
export function escapeInto(target: DataView, at: number, bytes: Uint8Array): number {
  const { length } = bytes;
  for (let index = 0; index < length;) {
    const byte = bytes[index];
    if (byte <= 0x7f) {
      target.setInt32(at, WORDS[byte], true);
      at += LENGTHS[byte];
      index++;
      continue;
    }
    const end = index + printableCharacterLength(bytes, index);
    // Once the bytes prove not to be UTF-8, what looks like a character in them is chance.
    if (end === index) return escapeBinary(target, at, bytes, index);
    while (index < end) target.setUint8(at++, bytes[index++]);
  }
  return at;
}

/** Most of a list's time goes here, so the loop is a function of its own, with no branch in it. */
function escapeBinary(target: DataView, at: number, bytes: Uint8Array, from: number): number {
  const words = WORDS, lengths = LENGTHS, { length } = bytes;
  for (let index = from; index < length; index++) {
    const byte = bytes[index];
    target.setInt32(at, words[byte], true);
    at = at + lengths[byte] | 0;
  }
  return at;
}

function printableCharacterLength(bytes: Uint8Array, index: number): number {
  const lead = bytes[index];
  const length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  let code = lead & (0x7f >> length);
  for (let offset = 1; offset < length; offset++) {
    if ((bytes[index + offset] & 0xc0) !== 0x80) return 0;
    code = code << 6 | bytes[index + offset] & 0x3f;
  }
  const least = length === 2 ? 0x80 : length === 3 ? 0x800 : 0x10000;
  if (lead < 0xc2 || lead > 0xf4 || code < least || code > 0x10ffff || (code >= 0xd800 && code < 0xe000)) return 0;
  // No argument may hold U+FFFD, so a key that does is listed in a form that --escaped takes.
  if (code === 0xfffd) return 0;
  const character = String.fromCodePoint(code);
  return printable(character) === character ? length : 0;
}

export function escapeBytes(bytes: Uint8Array): string {
  const target = Buffer.alloc(MAX_ESCAPE_GROWTH * bytes.length);
  return target.toString("utf8", 0, escapeInto(new DataView(target.buffer, target.byteOffset), 0, bytes));
}

/** A key as messages show it. */
export function quoteKey(key: Uint8Array): string {
  return `"${escapeBytes(key.subarray(0, 300))}${key.length > 300 ? "…" : ""}"`;
}

export function unescapeBytes(text: string): Buffer {
  const parts = text.split(/(\\\\|\\x[\da-fA-F]{2})/).map((part, index) => {
    if (index % 2 === 1) return part === "\\\\" ? Buffer.of(BACKSLASH) : Buffer.from(part.slice(2), "hex");
    if (!part.includes("\\")) return Buffer.from(part);
    throw new QuorateError("usage", `${quote(text)} has a bad escape; write \\xNN for a byte and \\\\ for a backslash`);
  });
  return Buffer.concat(parts);
}

/** UTF-8 with no control character but tab, line feed and carriage return. */
export function isText(bytes: Uint8Array): boolean {
  let ascii = true;
  for (let index = 0; index < bytes.length; index++) {
    const byte = bytes[index];
    if (byte < 0x20 ? byte !== 0x09 && byte !== 0x0a && byte !== 0x0d : byte === 0x7f) return false;
    if (byte > 0x7f) ascii = false;
  }
  return ascii || isUtf8(bytes);
}
