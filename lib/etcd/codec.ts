import Long from "long";
import protobuf from "protobufjs/light.js";
import { schema } from "#etcd-schema";

// protobufjs finds Long by a dynamic require, which a bundle lacks; without it 64-bit IDs lose digits.
protobuf.util.Long = Long;
protobuf.configure();
const root = protobuf.Root.fromJSON(schema);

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
  const service = `etcdserverpb.${serviceName}`;
  const method = name[0].toUpperCase() + name.slice(1);
  const definition = root.lookupService(service).methods[method];
  definition.resolve();
  const request = definition.resolvedRequestType!;
  const response = definition.resolvedResponseType!;
  return {
    service,
    method,
    path: `/${service}/${method}`,
    type: definition.requestStream ? "bidi_stream" : definition.responseStream ? "server_stream" : "unary",
    encode: (message) => request.encode(request.fromObject(message as Record<string, unknown>)).finish(),
    decode: (bytes) => response.toObject(response.decode(bytes), { longs: String, enums: String, defaults: true }),
  };
}
