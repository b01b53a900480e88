// The one way to define what quorate stores: a JSON object with a version, whose fields are checked as they are read.
import { QuorateError } from "./errors.ts";
import { tryParseJson, valueAt } from "./json.ts";
import { tryParseId } from "./member.ts";
import { decodeText } from "./text.ts";

const INVALID = Symbol("invalid");
// What is kept is written out again, which takes a stack as deep.
const MAX_DEPTH = 32;

export type Field<T> = (value: unknown) => T | typeof INVALID;
type Fields<T> = { [Name in keyof T]-?: Field<T[Name]> };

const valid = <T>(test: (value: unknown) => boolean): Field<T> => (value) => test(value) ? value as T : INVALID;

export const field = {
  text: valid<string>((value) => typeof value === "string"),
  count: valid<number>((value) => Number.isSafeInteger(value) && (value as number) >= 0),
  flag: valid<boolean>((value) => typeof value === "boolean"),
  id: ((value) => typeof value === "string" && tryParseId(value) || INVALID) as Field<string>,
  textThat: (test: (text: string) => boolean): Field<string> =>
    valid((value) => typeof value === "string" && test(value)),
  optional: <T>(read: Field<T>): Field<T | undefined> => (value) => value === undefined ? undefined : read(value),
  /** For a field whose loss is no reason to give up the record. */
  orElse: <T>(read: Field<T>, fallback: T): Field<T> => (value) => {
    const result = read(value);
    return result === INVALID ? fallback : result;
  },
  listOf: <T>(read: Field<T>, maxLength: number = Infinity): Field<T[]> => (value) => {
    const items = Array.isArray(value) && value.length <= maxLength ? value.map(read) : [INVALID];
    return items.includes(INVALID) ? INVALID : items as T[];
  },
  object: <T>(fields: Fields<T>): Field<T> => (value) => {
    const read = readFields(value, fields);
    return read.some(([, result]) => result === INVALID) ? INVALID : Object.fromEntries(read) as T;
  },
};

function readFields<T>(value: unknown, fields: Fields<T>): [string, unknown][] {
  return Object.entries<Field<unknown>>(fields).map(([name, read]) => [name, read(valueAt(value, name))]);
}

export function nestsDeeper(value: unknown, levels: number): boolean {
  if (typeof value !== "object" || value === null) return false;
  return levels === 0 || Object.values(value).some((inner) => nestsDeeper(inner, levels - 1));
}

export class UnreadableRecord extends QuorateError {
  /** `newer`: a later release wrote it, so it is to be left alone. */
  constructor(message: string, readonly newer: boolean = false) {
    super("usage", message);
  }
}

export interface RecordDefinition<T> {
  /** What errors call it. */
  subject: string;
  version: number;
  /** Others are ignored, so that a later release can add some within a version. */
  fields: Fields<T>;
  /** Keep the others, for a record that is copied from one place to another. Default: false. */
  keepsUnknown?: boolean;
  /** Default: 64 KiB. */
  maxBytes?: number;
}

export class RecordFormat<T> {
  constructor(readonly definition: RecordDefinition<T>) {}

  encode(record: T, indent?: number): string {
    return JSON.stringify({ version: this.definition.version, ...record }, null, indent);
  }

  decode(stored: Uint8Array | string): T {
    const { subject, version, fields, keepsUnknown, maxBytes = 64 * 1024 } = this.definition;
    if (stored.length > maxBytes) throw new UnreadableRecord(`${subject} is over the limit of ${maxBytes} bytes`);
    const value = tryParseJson(typeof stored === "string" ? stored : decodeText(stored));
    if (value === undefined) throw new UnreadableRecord(`${subject} is not JSON`);
    const found = valueAt(value, "version");
    if (typeof found === "number" && found > version) {
      throw new UnreadableRecord(`${subject} has version ${found}, which needs a newer quorate`, true);
    }
    const read = readFields(value, fields);
    const wrong = found === version ? read.find(([, result]) => result === INVALID)?.[0] : "version";
    if (wrong) throw new UnreadableRecord(`${subject} has no valid "${wrong}"`);
    if (keepsUnknown && nestsDeeper(value, MAX_DEPTH)) {
      throw new UnreadableRecord(`${subject} is nested over ${MAX_DEPTH} levels deep`);
    }
    return keepsUnknown ? value as T : Object.fromEntries(read) as T;
  }

  tryDecode(stored: Uint8Array | string): T | undefined {
    try {
      return this.decode(stored);
    } catch (error) {
      if (!(error instanceof QuorateError)) throw error;
    }
  }
}
