import { Buffer } from "node:buffer";
import { orUndefined } from "../../../core/errors.ts";
import { listAt, textAt } from "../../../core/json.ts";
import { type MessageSchema, readMessage } from "../../../kv/decode/messages.ts";
import { startsWith } from "../../../kv/keyspace.ts";

const PROTOBUF_START = Buffer.from("k8s\0");
// Only the way to the managers, since this runs for every write.
const MANAGERS: MessageSchema = { 17: ["managedFields", { 1: ["manager", "text"], 4: ["time", "time"] }, "list"] };
const WRAPPED_MANAGERS: MessageSchema = { 2: ["raw", { 1: ["metadata", MANAGERS] }] };

/** The manager that changed a Kubernetes object last. Nothing for any other value, or an encrypted one. */
export function lastManagerOf(value: Buffer): string | undefined {
  let [manager, latest]: [string | undefined, string] = [undefined, ""];
  for (const entry of listAt(orUndefined(() => objectIn(value)), "metadata", "managedFields")) {
    const time = textAt(entry, "time") ?? "";
    if (time >= latest) [manager, latest] = [textAt(entry, "manager"), time];
  }
  return manager;
}

function objectIn(value: Buffer): unknown {
  if (startsWith(value, PROTOBUF_START)) {
    return readMessage(value.subarray(PROTOBUF_START.length), WRAPPED_MANAGERS, () => {}).raw;
  }
  // Custom resources are stored as JSON.
  return value[0] === 0x7b && value.includes('"managedFields"') ? JSON.parse(value.toString()) : undefined;
}
