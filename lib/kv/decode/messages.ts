// The few of Kubernetes's protobuf messages that we know, by field number, and how to read one into its JSON form.
import type { Buffer } from "node:buffer";
import protobuf from "protobufjs/light.js";
import { formatTime } from "../../core/units.ts";

export type ObjectFields = Record<string, unknown>;

/** Hears of each field that a schema lacks. */
type OnUnknown = (path: string, sizeBytes: number) => void;
type Scalar = "text" | "bytes" | "raw" | "integer" | "flag" | "time" | "json";
type FieldSpec = [name: string, type: Scalar | MessageSchema, shape?: "list" | "map"];
export type MessageSchema = { [number: number]: FieldSpec };

const VARINT = 0;
const DELIMITED = 2;

const OWNER_REFERENCE: MessageSchema = {
  1: ["kind", "text"],
  3: ["name", "text"],
  4: ["uid", "text"],
  5: ["apiVersion", "text"],
  6: ["controller", "flag"],
  7: ["blockOwnerDeletion", "flag"],
};
const MANAGED_FIELDS: MessageSchema = {
  1: ["manager", "text"],
  2: ["operation", "text"],
  3: ["apiVersion", "text"],
  4: ["time", "time"],
  6: ["fieldsType", "text"],
  7: ["fieldsV1", "json"],
  8: ["subresource", "text"],
};
const OBJECT_META: MessageSchema = {
  1: ["name", "text"],
  2: ["generateName", "text"],
  3: ["namespace", "text"],
  4: ["selfLink", "text"],
  5: ["uid", "text"],
  6: ["resourceVersion", "text"],
  7: ["generation", "integer"],
  8: ["creationTimestamp", "time"],
  9: ["deletionTimestamp", "time"],
  10: ["deletionGracePeriodSeconds", "integer"],
  11: ["labels", "text", "map"],
  12: ["annotations", "text", "map"],
  13: ["ownerReferences", OWNER_REFERENCE, "list"],
  14: ["finalizers", "text", "list"],
  15: ["clusterName", "text"],
  17: ["managedFields", MANAGED_FIELDS, "list"],
};

/** runtime.Unknown, which wraps every object. */
export const WRAPPER_SCHEMA: MessageSchema = {
  1: ["type", { 1: ["apiVersion", "text"], 2: ["kind", "text"] }],
  2: ["raw", "raw"],
  3: ["contentEncoding", "text"],
  4: ["contentType", "text"],
};
/** What every stored kind begins with. */
export const ANY_KIND: MessageSchema = { 1: ["metadata", OBJECT_META] };
export const WHOLE_KINDS: ReadonlyMap<string, MessageSchema> = new Map<string, MessageSchema>([
  ["v1 ConfigMap", {
    ...ANY_KIND,
    2: ["data", "text", "map"],
    3: ["binaryData", "bytes", "map"],
    4: ["immutable", "flag"],
  }],
  ["v1 Secret", {
    ...ANY_KIND,
    2: ["data", "bytes", "map"],
    3: ["type", "text"],
    4: ["stringData", "text", "map"],
    5: ["immutable", "flag"],
  }],
]);

/** An object's name, its owners, and whether it is being deleted. */
export const ANY_OUTLINE: MessageSchema = {
  1: ["metadata", Object.fromEntries([1, 3, 5, 9, 13].map((number) => [number, OBJECT_META[number]]))],
};
/** With the fields that tie these kinds to other objects. */
export const KIND_OUTLINES: ReadonlyMap<string, MessageSchema> = new Map<string, MessageSchema>([
  ["v1 PersistentVolume", { ...ANY_OUTLINE, 2: ["spec", { 4: ["claimRef", { 4: ["uid", "text"] }] }] }],
  ["v1 PersistentVolumeClaim", { ...ANY_OUTLINE, 2: ["spec", { 3: ["volumeName", "text"] }] }],
  ["v1 Secret", { ...ANY_OUTLINE, 3: ["type", "text"] }],
  ["v1 Service", {
    ...ANY_OUTLINE,
    2: ["spec", {
      1: ["ports", { 5: ["nodePort", "integer"] }, "list"],
      3: ["clusterIP", "text"],
      12: ["healthCheckNodePort", "integer"],
      18: ["clusterIPs", "text", "list"],
    }],
  }],
]);

/** Bytes come in base64, and empty fields are left out, as in the API's JSON. It throws on damage. */
export function readMessage(
  bytes: Buffer,
  schema: MessageSchema,
  onUnknown: OnUnknown,
  path: string = "",
): ObjectFields {
  const reader = protobuf.Reader.create(bytes);
  const fields: ObjectFields = {};
  while (reader.pos < reader.len) {
    const start = reader.pos;
    const tag = reader.uint32();
    const spec: FieldSpec | undefined = schema[tag >>> 3];
    if (!spec) {
      reader.skipType(tag & 7);
      onUnknown(path, reader.pos - start);
      continue;
    }
    const [name, type, shape] = spec;
    if ((tag & 7) !== (type === "integer" || type === "flag" ? VARINT : DELIMITED)) throw new Error("wrong wire type");
    if (shape === "map") {
      const entry = readMessage(reader.bytes() as Buffer, { 1: ["key", "text"], 2: ["value", type] }, onUnknown, path);
      // No prototype, so that "__proto__" is a key like any other.
      ((fields[name] ??= Object.create(null)) as ObjectFields)[String(entry.key ?? "")] = entry.value ?? "";
      continue;
    }
    const value = typeof type === "string"
      ? readScalar(reader, type)
      : readMessage(reader.bytes() as Buffer, type, onUnknown, path ? `${path}.${name}` : name);
    if (shape === "list") ((fields[name] ??= []) as unknown[]).push(value);
    else if (value !== "" && value !== undefined && !(name === "generation" && value === 0)) fields[name] = value;
  }
  return fields;
}

function readScalar(reader: protobuf.Reader, type: Scalar): unknown {
  if (type === "flag") return reader.bool();
  // A Long or a number, by whether the library has been told of the former.
  if (type === "integer") return Number(reader.int64());
  const bytes = reader.bytes() as Buffer;
  if (type === "raw") return bytes;
  if (type === "text" || type === "bytes") return bytes.toString(type === "text" ? "utf8" : "base64");
  // Both of the others are a message around their first field.
  const { inner } = readMessage(bytes, { 1: ["inner", type === "time" ? "integer" : "text"] }, () => {});
  if (inner === undefined) return undefined;
  return type === "time" ? formatTime(1000 * (inner as number)) : JSON.parse(inner as string);
}
