// A stored value as the object that the API server would give.
import { Buffer, isUtf8 } from "node:buffer";
import { orUndefined, QuorateError } from "../../core/errors.ts";
import { tryParseJson } from "../../core/json.ts";
import { nestsDeeper } from "../../core/record.ts";
import { formatSize } from "../../core/units.ts";
import { startsWith } from "../keyspace.ts";
import {
  ANY_KIND,
  ANY_OUTLINE,
  KIND_OUTLINES,
  type ObjectFields,
  readMessage,
  WHOLE_KINDS,
  WRAPPER_SCHEMA,
} from "./messages.ts";

export interface DecodedObject {
  /** An integer that a double cannot hold is raw JSON. If anything is left out, Kubernetes refuses it. */
  object: ObjectFields;
  /** What the value has, and `object` lacks. */
  leftOut: string[];
}

interface Unwrapped {
  type: { apiVersion?: string; kind?: string };
  body: Buffer;
  isJson: boolean;
}

const OPENING_BRACE = 0x7b;
const PROTOBUF_MARK = Buffer.from("k8s\0");
const CBOR_MARK = Buffer.of(0xd9, 0xd9, 0xf7);
// Printing takes a stack as deep.
const MAX_DEPTH = 200;
const INCOMPLETE = "this object is incomplete; quorate kv restore puts all of it back";

const undecodable = (why: string): QuorateError => new QuorateError("failed", `${why}; drop --decode to get its bytes`);

export function isCbor(value: Buffer): boolean {
  return startsWith(value, CBOR_MARK);
}

/** At least the fields of an object's outline, for passes over many values. Nothing if the value is no object. */
export function decodeOutline(value: Buffer): unknown {
  if (value[0] === OPENING_BRACE) return tryParseJson(value.toString());
  if (!startsWith(value, PROTOBUF_MARK)) return undefined;
  return orUndefined(() => {
    const unwrapped = unwrap(value);
    if (!unwrapped) return undefined;
    const { type, body, isJson } = unwrapped;
    if (isJson) return JSON.parse(body.toString());
    return {
      ...type,
      ...readMessage(body, KIND_OUTLINES.get(`${type.apiVersion} ${type.kind}`) ?? ANY_OUTLINE, () => {}),
    };
  });
}

export function decodeObject(value: Buffer): DecodedObject {
  if (isCbor(value)) throw undecodable("it is in CBOR, which quorate does not read");
  const isProtobuf = startsWith(value, PROTOBUF_MARK);
  const decoded = orUndefined(() => isProtobuf ? fromProtobuf(value) : fromJson(value));
  if (!decoded) {
    throw undecodable(isProtobuf ? "its protobuf is damaged" : "it is neither a Kubernetes object nor a JSON object");
  }
  if (nestsDeeper(decoded.object, MAX_DEPTH)) throw undecodable(`it is nested over ${MAX_DEPTH} levels deep`);
  return decoded;
}

function fromJson(value: Buffer): DecodedObject | undefined {
  const { rawJSON } = JSON as unknown as { rawJSON(text: string): unknown };
  const keepDigits = (_: string, parsed: unknown, { source = "" }: { source?: string } = {}): unknown =>
    typeof parsed === "number" && !Number.isSafeInteger(parsed) && /^-?\d+$/.test(source) ? rawJSON(source) : parsed;
  const text = value.toString();
  if (!isUtf8(value) || !text.trimStart().startsWith("{")) return undefined;
  return { object: JSON.parse(text, keepDigits), leftOut: [] };
}

function unwrap(value: Buffer): Unwrapped | undefined {
  const wrapper = readMessage(value.subarray(PROTOBUF_MARK.length), WRAPPER_SCHEMA, () => {});
  const { type = {}, raw = Buffer.alloc(0) } = wrapper as { type?: Unwrapped["type"]; raw?: Buffer };
  if (!type.kind || wrapper.contentEncoding) return undefined;
  return { type, body: raw, isJson: wrapper.contentType === "application/json" };
}

function fromProtobuf(value: Buffer): DecodedObject | undefined {
  const unwrapped = unwrap(value);
  if (!unwrapped) return undefined;
  const { type, body, isJson } = unwrapped;
  if (isJson) return fromJson(body);
  const whole = WHOLE_KINDS.get(`${type.apiVersion} ${type.kind}`);
  const unknown = new Map<string, number>();
  const fields = readMessage(
    body,
    whole ?? ANY_KIND,
    (path, size) => unknown.set(path, (unknown.get(path) ?? 0) + size),
  );
  const leftOut = [...unknown].map(([path, size]) =>
    path === "" && !whole
      ? `all but the type and metadata (${formatSize(size)})`
      : `unknown fields of ${path || "the object"} (${formatSize(size)})`
  );
  const object = { ...type, ...fields };
  return { object: leftOut.length > 0 ? markIncomplete(object) : object, leftOut };
}

/**
 * Adds two fields of the wrong type, since Kubernetes would fill in the missing ones with defaults. The API server
 * cannot decode this `selfLink`, and kubectl stops at `items`, before `replace --force` has deleted anything.
 */
function markIncomplete(object: ObjectFields): ObjectFields {
  return { ...object, items: INCOMPLETE, metadata: { ...object.metadata as ObjectFields, selfLink: [INCOMPLETE] } };
}
