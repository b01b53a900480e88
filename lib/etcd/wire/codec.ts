import { schema } from "#etcd-schema";
import Long from "long";
import protobuf from "protobufjs/light.js";

// protobufjs finds Long by a dynamic require, which a bundle lacks; without it 64-bit IDs lose digits.
protobuf.util.Long = Long;
protobuf.configure();
const root = new protobuf.Root();
const PACKAGE = "etcdserverpb";

type Definition = Partial<protobuf.IType & protobuf.IService>;

function definitionOf(packageName: string, name: string): Definition | undefined {
  return (schema.nested![packageName] as protobuf.INamespace).nested![name] as Definition | undefined;
}

/** Adds a message and all that it refers to. A command needs a few of the hundred, and loading all slows its start. */
function load(packageName: string, reference: string): void {
  const [first, second] = reference.split(".");
  if (first in schema.nested!) return load(first, second);
  const namespace = root.define(packageName);
  const definition = definitionOf(packageName, first);
  // Scalars and a message's own enums have no entry.
  if (!definition || namespace.get(first)) return;
  namespace.addJSON({ [first]: definition as protobuf.AnyNestedObject });
  for (const field of Object.values(definition.fields ?? {})) load(packageName, field.type);
}

function messageType(name: string): protobuf.Type {
  load(PACKAGE, name);
  return root.resolveAll().lookupType(`${PACKAGE}.${name}`);
}

export interface MethodCodec {
  service: string;
  method: string;
  path: string;
  type: "unary" | "server_stream" | "bidi_stream";
  encode(request: unknown): Uint8Array;
  /** 64-bit numbers and enums come as strings, and absent fields as their defaults, as etcd3's types say. */
  decode(bytes: Uint8Array): unknown;
}

/** `name` may be in etcd3's spelling, `memberList`, or the wire's, `MemberList`. */
export function methodCodec(serviceName: string, name: string): MethodCodec {
  const service = `${PACKAGE}.${serviceName}`;
  const method = name[0].toUpperCase() + name.slice(1);
  const definition = definitionOf(PACKAGE, serviceName)!.methods![method];
  const request = messageType(definition.requestType);
  const response = messageType(definition.responseType);
  return {
    service,
    method,
    path: `/${service}/${method}`,
    type: definition.requestStream ? "bidi_stream" : definition.responseStream ? "server_stream" : "unary",
    encode: (message) => request.encode(request.fromObject(message as Record<string, unknown>)).finish(),
    decode: (bytes) => response.toObject(response.decode(bytes), { longs: String, enums: String, defaults: true }),
  };
}
