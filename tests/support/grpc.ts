// A small etcd gRPC client that shares no code with the product: one channel, no retries.
import * as grpc from "@grpc/grpc-js";
import { loadSync, type PackageDefinition, type ServiceDefinition } from "@grpc/proto-loader";
import { Buffer } from "node:buffer";
import http2 from "node:http2";
import { isIP } from "node:net";
import { setImmediate } from "node:timers";
import { checkServerIdentity } from "node:tls";
import { fileURLToPath } from "node:url";
import { hostAndPort } from "./addresses.ts";
import { readPems, type TlsFiles } from "./pki.ts";

export interface KeyValue {
  key: string;
  value: string;
  revision: number;
}

export interface Watch extends Disposable {
  events: (KeyValue & { type: "PUT" | "DELETE" })[];
  /** Set once the stream has ended, for any reason but disposal. It is never resumed. */
  closed?: { at: number; reason: string };
}

interface RawKeyValue {
  key: Buffer;
  value: Buffer;
  mod_revision: string;
}

interface WatchReply {
  created: boolean;
  events: { type: string; kv: RawKeyValue }[];
}

export const REQUEST_TIMEOUT_MS = 10_000;
// Deno frees a session while it is still reading a GOAWAY, and may crash; see lib/etcd/handshake.ts.
// grpc-js makes its own sessions and removes their listeners, so here the event is caught as it is emitted.
const connect = http2.connect;
http2.connect = ((...args: Parameters<typeof connect>) => {
  const session = connect(...args);
  const [emit, close, destroy] = [
    session.emit.bind(session),
    session.close.bind(session),
    session.destroy.bind(session),
  ];
  session.emit = ((event: string, ...rest: unknown[]): boolean => {
    if (event === "goaway") {
      session.close = (...how) => void setImmediate(() => close(...how));
      session.destroy = (...how) => void setImmediate(() => destroy(...how));
    }
    return emit(event, ...rest);
  }) as typeof session.emit;
  return session;
}) as typeof connect;

let definitions: PackageDefinition | undefined;

function methodOf(service: string, method: string): ServiceDefinition[string] {
  definitions ??= loadSync(fileURLToPath(new URL("../proto/rpc.proto", import.meta.resolve("etcd3"))), {
    keepCase: true,
    longs: String,
    enums: String,
    defaults: true,
  });
  return (definitions[`etcdserverpb.${service}`] as ServiceDefinition)[method];
}

function decode({ key, value, mod_revision }: RawKeyValue): KeyValue {
  return { key: key.toString(), value: value.toString(), revision: Number(mod_revision) };
}

function prefixRange(prefix: string): { key: Buffer; range_end: Buffer } {
  if (prefix === "") return { key: Buffer.of(0), range_end: Buffer.of(0) };
  const end = Buffer.from(prefix);
  end[end.length - 1]++;
  return { key: Buffer.from(prefix), range_end: end };
}

export class EtcdClient implements Disposable {
  readonly #client: grpc.Client;
  readonly #metadata = new grpc.Metadata();

  /** Given several IPv4 URLs, it balances over them in turn as etcd's own client does. */
  constructor(urls: string | string[], tls?: TlsFiles, channelOptions: grpc.ChannelOptions = {}) {
    const addresses = [urls].flat().map((url) => url.replace(/^\w+:\/\//, ""));
    const hosts = addresses.map((address) => hostAndPort(address).host);
    const options: grpc.ChannelOptions = {
      "grpc.use_local_subchannel_pool": 1,
      "grpc.enable_retries": 0,
      "grpc.enable_http_proxy": 0,
      "grpc.initial_reconnect_backoff_ms": 50,
      "grpc.max_reconnect_backoff_ms": 100,
      "grpc.max_receive_message_length": -1,
    };
    if (addresses.length > 1) options["grpc.service_config"] = '{"loadBalancingConfig":[{"round_robin":{}}]}';
    let credentials = grpc.credentials.createInsecure();
    if (tls) {
      const { ca, cert, key } = readPems(tls);
      // node:tls refuses an IP address as the server name, so send a placeholder and check the address here.
      if (isIP(hosts[0])) options["grpc.ssl_target_name_override"] = "etcd.invalid";
      credentials = grpc.credentials.createSsl(Buffer.from(ca), Buffer.from(key), Buffer.from(cert), {
        checkServerIdentity(_, certificate) {
          const errors = hosts.map((host) => checkServerIdentity(host, certificate));
          return errors.includes(undefined) ? undefined : errors[0];
        },
      });
    }
    const target = hosts.every((host) => isIP(host) === 4) ? `ipv4:${addresses.join(",")}` : addresses[0];
    this.#client = new grpc.Client(target, credentials, { ...options, ...channelOptions });
  }

  /** Any unary call, with field names as in rpc.proto and 64-bit numbers as strings. */
  call<T>(service: string, method: string, request: object = {}, timeoutMs = REQUEST_TIMEOUT_MS): Promise<T> {
    const { path, requestSerialize, responseDeserialize } = methodOf(service, method);
    return new Promise((resolve, reject) => {
      this.#client.makeUnaryRequest(
        path,
        requestSerialize,
        responseDeserialize,
        request,
        this.#metadata,
        { deadline: Date.now() + timeoutMs },
        (error, reply) => error ? reject(error) : resolve(reply as T),
      );
    });
  }

  async login(name: string, password: string): Promise<void> {
    const { token } = await this.call<{ token: string }>("Auth", "Authenticate", { name, password });
    this.#metadata.set("token", token);
  }

  /** Returns the revision of the write. */
  async put(key: string, value: string | Uint8Array, timeoutMs?: number): Promise<number> {
    const request = { key: Buffer.from(key), value: Buffer.from(value) };
    return Number((await this.call<{ header: { revision: string } }>("KV", "Put", request, timeoutMs)).header.revision);
  }

  async get(key: string): Promise<string | undefined> {
    return (await this.call<{ kvs: RawKeyValue[] }>("KV", "Range", { key: Buffer.from(key) })).kvs[0]?.value.toString();
  }

  async range(prefix: string): Promise<KeyValue[]> {
    return (await this.call<{ kvs: RawKeyValue[] }>("KV", "Range", prefixRange(prefix))).kvs.map(decode);
  }

  async deletePrefix(prefix: string): Promise<void> {
    await this.call("KV", "DeleteRange", prefixRange(prefix));
  }

  /** The hexadecimal ID of the member at the other end of the connection. */
  async memberId(): Promise<string> {
    const { header } = await this.call<{ header: { member_id: string } }>("Maintenance", "Status");
    return BigInt(header.member_id).toString(16);
  }

  /** Resolves once etcd has confirmed the watch. */
  watch(prefix: string, { fromRevision = 0 } = {}): Promise<Watch> {
    const { path, requestSerialize, responseDeserialize } = methodOf("Watch", "Watch");
    const stream = this.#client.makeBidiStreamRequest(path, requestSerialize, responseDeserialize, this.#metadata);
    let disposed = false;
    const watch: Watch = {
      events: [],
      [Symbol.dispose]() {
        disposed = true;
        stream.cancel();
      },
    };
    return new Promise((resolve, reject) => {
      const timer = setTimeout(() => stream.cancel(), REQUEST_TIMEOUT_MS);
      const end = (reason: string): void => {
        clearTimeout(timer);
        if (!disposed) watch.closed ??= { at: Date.now(), reason };
        reject(new Error(`The watch on ${prefix} did not start: ${reason}`));
      };
      stream.on("data", ({ created, events }: WatchReply) => {
        clearTimeout(timer);
        if (created) resolve(watch);
        for (const { type, kv } of events) {
          watch.events.push({ type: /put/i.test(type) ? "PUT" : "DELETE", ...decode(kv) });
        }
      });
      stream.on("error", (error: Error) => end(error.message));
      stream.on("end", () => end("ended by the server"));
      stream.write({ create_request: { ...prefixRange(prefix), start_revision: fromRevision } });
    });
  }

  close(): void {
    this.#client.close();
  }

  [Symbol.dispose](): void {
    this.close();
  }
}
