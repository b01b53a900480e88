import { Buffer, isUtf8 } from "node:buffer";
import { QuorateError } from "../core/errors.ts";
import { printable, quote } from "../core/text.ts";

const BACKSLASH = 0x5c;
const HEX = Buffer.from("0123456789abcdef");
export const MAX_ESCAPE_GROWTH = 4;

/**
 * Copies `bytes` to `target` at `at`, and returns where it stopped. Printable UTF-8 stays, a backslash is doubled, and
 * any other byte becomes \xNN: the result is one line, safe on a terminal, and `printf %b` undoes it.
 */
export function escapeInto(target: Uint8Array, at: number, bytes: Uint8Array): number {
  for (let index = 0; index < bytes.length; index++) {
    const byte = bytes[index];
    if (byte >= 0x20 && byte < 0x7f) {
      if (byte === BACKSLASH) target[at++] = BACKSLASH;
      target[at++] = byte;
      continue;
    }
    const length = byte < 0xc2 ? 0 : printableCharacterLength(bytes, index);
    if (length > 0) {
      for (let offset = 0; offset < length; offset++) target[at++] = bytes[index + offset];
      index += length - 1;
    } else {
      target[at++] = BACKSLASH;
      target[at++] = 0x78;
      target[at++] = HEX[byte >> 4];
      target[at++] = HEX[byte & 15];
    }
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
  if (lead > 0xf4 || code < least || code > 0x10ffff || (code >= 0xd800 && code < 0xe000)) return 0;
  const character = String.fromCodePoint(code);
  return printable(character) === character ? length : 0;
}

export function escapeBytes(bytes: Uint8Array): string {
  const target = Buffer.allocUnsafe(MAX_ESCAPE_GROWTH * bytes.length);
  return target.toString("utf8", 0, escapeInto(target, 0, bytes));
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
