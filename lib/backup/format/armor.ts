// What `age --armor` writes. It is read as a stream, since age's library takes only a whole text.
import { Buffer } from "node:buffer";
import { encodingOf } from "../../core/text.ts";
import { Damage } from "./source.ts";

const BEGIN = "-----BEGIN AGE ENCRYPTED FILE-----";
const END = "-----END AGE ENCRYPTED FILE-----";

/** Windows's shells save a program's output as UTF-16. */
function decoderFor(head: Uint8Array): TextDecoder {
  return new TextDecoder(encodingOf(head));
}

export function isArmored(head: Uint8Array): boolean {
  return decoderFor(head).decode(head).trimStart().startsWith(BEGIN);
}

/** A wrong character shows when the result is decrypted. */
export async function* unarmored(chunks: AsyncIterable<Uint8Array>): AsyncGenerator<Uint8Array> {
  const [begin, end] = [BEGIN, END].map((line) => line.replaceAll(" ", ""));
  let decoder: TextDecoder | undefined;
  let [text, begun] = ["", false];
  for await (const chunk of chunks) {
    text += (decoder ??= decoderFor(chunk)).decode(chunk, { stream: true }).replace(/\s+/g, "");
    if (!begun && text.length < begin.length) continue;
    if (!begun) [text, begun] = [text.slice(begin.length), true];
    const dash = text.indexOf("-");
    const taken = dash >= 0 ? dash : text.length - text.length % 4;
    yield Buffer.from(text.slice(0, taken), "base64");
    if ((text = text.slice(taken)).length > end.length) break;
  }
  if (text !== end) throw new Damage("cut", `it is an armored age file that does not end in the line ${END}`);
}
