// A stored value as the object that the API server would give.
import { Buffer, isUtf8 } from "node:buffer";
import { orUndefined, QuorateError } from "../../core/errors.ts";
import { nestsDeeper } from "../../core/record.ts";
import { formatSize } from "../../core/units.ts";
import { startsWith } from "../keyspace.ts";
import { ANY_KIND, type ObjectFields, readMessage, WHOLE_KINDS, WRAPPER_SCHEMA } from "./messages.ts";

export interface DecodedObject {
  /** An integer that a double cannot hold is raw JSON. If anything is left out, Kubernetes refuses it. */
  object: ObjectFields;
  /** What the value has, and `object` lacks. */
  leftOut: string[];
}

const PROTOBUF_MARK = Buffer.from("k8s\0");
const CBOR_MARK = Buffer.of(0xd9, 0xd9, 0xf7);
// Printing takes a stack as deep.
const MAX_DEPTH = 200;
const INCOMPLETE = "this object is incomplete; quorate kv restore puts all of it back";

const undecodable = (why: string): QuorateError => new QuorateError("failed", `${why}; drop --decode to get its bytes`);

export function decodeObject(value: Buffer): DecodedObject {
  if (startsWith(value, CBOR_MARK)) throw undecodable("it is in CBOR, which quorate does not read");
  const isProtobuf = startsWith(value, PROTOBUF_MARK);
  const decoded = orUndefined(() => isProtobuf ? fromProtobuf(value.subarray(PROTOBUF_MARK.length)) : fromJson(value));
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

function fromProtobuf(bytes: Buffer): DecodedObject | undefined {
  const wrapper = readMessage(bytes, WRAPPER_SCHEMA, () => {});
  const { type = {}, raw = "" } = wrapper as { type?: { apiVersion?: string; kind?: string }; raw?: string };
  if (!type.kind || wrapper.contentEncoding) return undefined;
  const body = Buffer.from(raw, "base64");
  if (wrapper.contentType === "application/json") return fromJson(body);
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
