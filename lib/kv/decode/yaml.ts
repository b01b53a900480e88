import { Document, Scalar, visit } from "yaml";
import { printable } from "../../core/text.ts";
import type { DecodedObject } from "./object.ts";

// Kubernetes reads YAML 1.1, which has many spellings of numbers and dates. None of them starts like this.
const NO_NUMBER = /^([a-z/]|[\da-f]{8}-[\da-f]{4}-[\da-f]{4}-[\da-f]{4}-[\da-f]{12}$)/i;
const NOT_IN_YAML = /[\ufeff\ufffe\uffff]/;

function isHarmless(character: string): boolean {
  return character === "\n" || character === "\t" ||
    (printable(character) === character && !NOT_IN_YAML.test(character));
}

/** Characters that a terminal could act on become escapes, which are valid only between double quotes. */
function escapeHarmful(text: string): string {
  return text.replace(
    /[^ -~\n]/g,
    (character) => isHarmless(character) ? character : `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

function styleOf(text: string, isKey: boolean): Scalar.Type {
  if (!text.isWellFormed() || escapeHarmful(text) !== text) return Scalar.QUOTE_DOUBLE;
  if (text.includes("\n")) {
    return !isKey && /^\S/.test(text) && !/\n[ \t]+\n*$/.test(text) ? Scalar.BLOCK_LITERAL : Scalar.QUOTE_DOUBLE;
  }
  return NO_NUMBER.test(text) && !/\t|^e[-+]?\d/i.test(text) ? Scalar.PLAIN : Scalar.QUOTE_DOUBLE;
}

/** Laid out as kubectl does it, and safe on a terminal. A comment at the top says what is missing. */
export function objectYaml({ object, leftOut }: DecodedObject): string {
  const { isRawJSON } = JSON as unknown as { isRawJSON(value: unknown): value is { rawJSON: string } };
  const withDigits = (_: unknown, value: unknown): unknown => isRawJSON(value) ? BigInt(value.rawJSON) : value;
  const document = new Document(object, withDigits, {
    compat: "yaml-1.1",
    sortMapEntries: true,
    aliasDuplicateObjects: false,
  });
  visit(document, {
    Scalar(place, node): void {
      if (typeof node.value === "string") node.type = styleOf(node.value, place === "key");
    },
  });
  const text = document.toString({ lineWidth: 0, indentSeq: false, doubleQuotedAsJSON: true, singleQuote: false });
  return leftOut.map((what) => `# Left out: ${what}\n`).join("") + escapeHarmful(text);
}
