// deno-lint-ignore no-control-regex -- finding control characters is the point
const UNPRINTABLE = /[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]/g;

/** Escapes whatever could move a terminal's cursor, reorder its text or forge a log line. */
export function printable(text: string): string {
  return text.replace(UNPRINTABLE, (character) => {
    const code = character.charCodeAt(0);
    return code < 0x100 ? `\\x${code.toString(16).padStart(2, "0")}` : `\\u${code.toString(16)}`;
  });
}

/** JSON that is safe on a terminal too: `JSON.stringify` leaves C1 controls and direction marks raw. */
export function printableJson(value: unknown): string {
  return JSON.stringify(value).replace(UNPRINTABLE, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

/** A value as an error message shows it: quoted, escaped and cut short. */
export function quote(text: string): string {
  return `"${printable(text.length > 120 ? `${text.slice(0, 120)}…` : text)}"`;
}

/** One word for a POSIX shell, for commands that we print for the operator to paste. */
export function shellWord(text: string): string {
  return /^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", `'\\''`)}'`;
}

export function encodingOf(head: Uint8Array): string {
  const mark = head[0] << 8 | head[1];
  return mark === 0xfffe ? "utf-16le" : mark === 0xfeff ? "utf-16be" : "utf-8";
}

/** Text as editors save it: UTF-8 or UTF-16, with or without a BOM, and any line ending. */
export function decodeText(bytes: Uint8Array): string {
  return new TextDecoder(encodingOf(bytes)).decode(bytes).replace(/\r\n?/g, "\n");
}

export function splitList(text: string): string[] {
  return text.split(/[,\s]+/).filter((item) => item !== "");
}

export function plural(count: number, noun: string, nouns: string = `${noun}s`): string {
  return `${count} ${count === 1 ? noun : nouns}`;
}
