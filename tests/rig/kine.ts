// A stand-in for kine, which the tests cannot install: its answers to etcd's gRPC calls, over an in-memory log.
import { loadSync, type ServiceDefinition } from "@grpc/proto-loader";
import { Buffer } from "node:buffer";
import { createServer, type ServerHttp2Session, type ServerHttp2Stream } from "node:http2";
import type { AddressInfo } from "node:net";
import { fileURLToPath } from "node:url";

export interface KineOptions {
  /** Listens on this Unix socket, in place of TCP. */
  socket?: string;
  /** On 127.0.0.1. Default: any free one. */
  port?: number;
  /** Older releases refuse `keys_only`. Default: false. */
  refusesKeysOnly?: boolean;
}

interface Row {
  key: string;
  /** Absent for a deletion. */
  value?: Buffer;
  created: number;
  revision: number;
}

type RangeRequest = Record<string, string | boolean> & { key: Buffer; range_end: Buffer };

class Refusal extends Error {
  constructor(readonly code: number, message: string) {
    super(message);
  }
}

const UNKNOWN = 2;
const OUT_OF_RANGE = 11;
const UNIMPLEMENTED = 12;
const UNIMPLEMENTED_FIELDS = {
  serializable: "serializable",
  sort_order: "sortOrder",
  sort_target: "sortTarget",
  min_mod_revision: "minModRevision",
  max_mod_revision: "maxModRevision",
  min_create_revision: "minCreateRevision",
  max_create_revision: "maxCreateRevision",
};

export class Kine implements AsyncDisposable {
  /** `http://127.0.0.1:PORT` or `unix://PATH`. */
  url = "";
  /** The name of each call so far, such as "Range". */
  readonly calls: string[] = [];
  /** Runs before each call is answered, so that a test can write or compact between two pages. */
  beforeCall?: (name: string) => void;
  /** While set, connections are accepted and calls are never answered. */
  silent = false;
  readonly #definitions = loadSync(fileURLToPath(new URL("../proto/rpc.proto", import.meta.resolve("etcd3"))), {
    keepCase: true,
    longs: String,
    enums: Number,
    defaults: true,
  });
  readonly #options: KineOptions;
  readonly #log: Row[] = [];
  readonly #latest = new Map<string, Row>();
  readonly #sessions = new Set<ServerHttp2Session>();
  #server?: ReturnType<typeof createServer>;
  #compacted = 0;

  constructor(options: KineOptions) {
    this.#options = { ...options };
    this.put("/registry/health", '{"health":"true"}');
  }

  get quorateFlags(): string[] {
    return ["--endpoints", this.url];
  }

  get revision(): number {
    return this.#log.length;
  }

  /** Returns the revision of the write. */
  put(key: string, value: string | Uint8Array): number {
    return this.#append(key, Buffer.from(value));
  }

  delete(key: string): number {
    return this.#append(key, undefined);
  }

  compact(revision: number = this.revision): void {
    this.#compacted = revision;
  }

  /** After a `stop`, it comes back on the same address with the same data. */
  async start(): Promise<void> {
    const server = this.#server = createServer();
    server.on("session", (session) => {
      this.#sessions.add(session);
      session.on("error", () => {}).on("close", () => this.#sessions.delete(session));
    });
    server.on("stream", (stream, headers) => this.#serve(stream, headers[":path"]!, headers[":authority"]!));
    const { socket, port = 0 } = this.#options;
    await new Promise<void>((resolve, reject) =>
      server.on("error", reject).listen(socket ? { path: socket } : { host: "127.0.0.1", port }, resolve)
    );
    if (!socket) this.#options.port = (server.address() as AddressInfo).port;
    this.url = socket ? `unix://${socket}` : `http://127.0.0.1:${this.#options.port}`;
  }

  async stop(): Promise<void> {
    const server = this.#server;
    this.#server = undefined;
    const closed = server && new Promise((resolve) => server.close(resolve));
    for (const session of this.#sessions) session.destroy();
    await closed;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.stop();
  }

  #append(text: string, value: Buffer | undefined): number {
    // One character a byte, so that keys compare as bytes do.
    const key = Buffer.from(text).toString("latin1");
    const revision = this.revision + 1;
    const previous = this.#latest.get(key);
    const row = { key, value, revision, created: previous?.value ? previous.created : revision };
    this.#latest.set(key, row);
    return this.#log.push(row);
  }

  #serve(stream: ServerHttp2Stream, path: string, authority: string): void {
    const [, service, name] = path.split("/");
    let received = Buffer.alloc(0);
    let handled = false;
    stream.on("error", () => {}).on("data", (chunk: Buffer) => {
      received = Buffer.concat([received, chunk]);
      if (handled || received.length < 5 || received.length < 5 + received.readUInt32BE(1)) return;
      handled = true;
      this.calls.push(name);
      this.beforeCall?.(name);
      if (this.silent || stream.destroyed) return;
      const head = { ":status": 200, "content-type": "application/grpc" };
      try {
        const method = (this.#definitions[service] as ServiceDefinition | undefined)?.[name];
        if (!method) throw new Refusal(UNIMPLEMENTED, `unknown method ${name}`);
        const request = method.requestDeserialize(received.subarray(5, 5 + received.readUInt32BE(1)));
        const reply = method.responseSerialize(this.#answer(name, request, authority));
        const prefix = Buffer.alloc(5);
        prefix.writeUInt32BE(reply.length, 1);
        stream.respond(head, { waitForTrailers: true });
        stream.on("wantTrailers", () => stream.sendTrailers({ "grpc-status": "0" }));
        stream.end(Buffer.concat([prefix, reply]));
      } catch (error) {
        if (!(error instanceof Refusal)) throw error;
        stream.respond({ ...head, "grpc-status": `${error.code}`, "grpc-message": error.message }, { endStream: true });
      }
    });
  }

  #answer(name: string, request: object, authority: string): object {
    const echo = [`${this.#options.socket ? "unix" : "http"}://${authority}`];
    switch (name) {
      case "MemberList":
        return { header: {}, members: [{ name: "kine", peerURLs: echo, clientURLs: echo }] };
      case "Status":
        return { header: {}, version: "3.6.11", dbSize: 4096 * (1 + this.revision) };
      case "Range":
        return this.#range(request as RangeRequest);
      case "LeaseGrant":
        return { header: {}, ID: (request as { TTL: string }).TTL, TTL: (request as { TTL: string }).TTL };
      case "DeleteRange":
        throw new Refusal(UNIMPLEMENTED, "delete is not implemented by kine");
      case "Txn":
        // kine takes the API server's own four transactions, which nothing here sends.
        throw new Refusal(UNKNOWN, "etcdserver: unsupported operations in txn request");
      default:
        throw new Refusal(UNKNOWN, `${name.replace(/\B[A-Z][a-z]/g, " $&").toLowerCase()} is not supported`);
    }
  }

  #range(request: RangeRequest): object {
    const refused = { ...UNIMPLEMENTED_FIELDS, ...(this.#options.refusesKeysOnly && { keys_only: "keysOnly" }) };
    for (const [field, name] of Object.entries(refused)) {
      if (Number(request[field])) throw new Refusal(UNIMPLEMENTED, `${name} is not implemented by kine`);
    }
    const revision = Number(request.revision) || this.revision;
    const mvcc = "etcdserver: mvcc: required revision";
    if (revision > this.revision) throw new Refusal(OUT_OF_RANGE, `${mvcc} is a future revision`);
    if (revision < this.#compacted) throw new Refusal(OUT_OF_RANGE, `${mvcc} has been compacted`);
    const start = request.key.toString("latin1");
    const end = request.range_end.toString("latin1");
    const inRange = (key: string): boolean => end === "" ? key === start : key >= start && (end === "\0" || key < end);
    const rows = [...new Map(this.#log.slice(0, revision).map((row) => [row.key, row])).values()]
      .filter((row) => row.value && inRange(row.key)).sort((a, b) => a.key < b.key ? -1 : 1);
    const page = request.count_only ? [] : rows.slice(0, Number(request.limit) || undefined);
    return {
      header: { revision },
      count: rows.length,
      more: !request.count_only && page.length < rows.length,
      kvs: page.map((row) => ({
        key: Buffer.from(row.key, "latin1"),
        value: request.keys_only ? undefined : row.value,
        create_revision: row.created,
        mod_revision: row.revision,
      })),
    };
  }
}

export async function startKine(options: KineOptions = {}): Promise<Kine> {
  const kine = new Kine(options);
  await kine.start();
  return kine;
}
