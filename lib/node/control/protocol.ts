// How a command asks the running node: one line of JSON each way, on a socket in the node's folder.
import { Buffer } from "node:buffer";
import { basename, join } from "node:path";
import type { UnixAddress } from "../../core/endpoint.ts";
import { type ErrorKind, QuorateError } from "../../core/errors.ts";
import { type Field, field, RecordFormat } from "../../core/record.ts";
import { NODE_STATUS_FORMAT, type NodeStatus } from "../../discovery/presets/node.ts";
import { pinFolder, writeAll } from "../../sys/files.ts";
import type { ChangeRequest } from "../rules/state.ts";
import { changeField, errorKindField } from "../state/formats.ts";
import type { NodeStore } from "../state/store.ts";

const MAX_LINE_BYTES = 300_000;

export type ControlRequest =
  /** `pause` stops etcd, and lets the command write to the folder for as long as its connection stays open. */
  | { verb: "status" | "pause" | "reload" | "stop" }
  | { verb: "change"; change: ChangeRequest }
  | { verb: "withdraw"; id: string }
  | { verb: "next-token"; token: string };

export interface ControlReply {
  error?: { kind?: ErrorKind; message: string };
  status: NodeStatus;
}

/** A verb that this release does not know is the server's to refuse. */
export const CONTROL_REQUEST_FORMAT = new RecordFormat<
  { verb: string; change?: ChangeRequest; id?: string; token?: string }
>({
  subject: "the request",
  version: 1,
  maxBytes: MAX_LINE_BYTES,
  fields: {
    verb: field.text,
    change: field.optional(changeField),
    id: field.optional(field.text),
    token: field.optional(field.text),
  },
});

export const CONTROL_REPLY_FORMAT = new RecordFormat<ControlReply>({
  subject: "the node's answer",
  version: 1,
  fields: {
    error: field.optional(field.object({ kind: errorKindField, message: field.text })),
    status: field.object(NODE_STATUS_FORMAT.definition.fields) as Field<NodeStatus>,
  },
});

/** It goes through the open folder, since a socket's path may have only 107 bytes. */
export function controlAddress(store: NodeStore): UnixAddress & Disposable {
  const folder = pinFolder(store.path);
  return { ...folder, transport: "unix", path: join(folder.path, basename(store.pathOf("socket"))) };
}

export function writeLine(connection: Deno.Conn, line: string): Promise<void> {
  return writeAll(connection, Buffer.from(`${line}\n`));
}

export async function readLine(connection: Deno.Conn): Promise<Buffer> {
  const chunk = new Uint8Array(16 * 1024);
  let line = Buffer.alloc(0);
  while (line.at(-1) !== 10) {
    const count = await connection.read(chunk);
    if (count === null) throw new QuorateError("unavailable", "the connection to the node was closed");
    line = Buffer.concat([line, chunk.subarray(0, count)]);
    if (line.length > MAX_LINE_BYTES) throw new QuorateError("usage", `a request may have ${MAX_LINE_BYTES} bytes`);
  }
  return line;
}
