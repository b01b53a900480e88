// etcd's own Go client (tests/peers/client), with its default retries. Results are what its caller saw.
import { Buffer } from "node:buffer";
import { createInterface } from "node:readline";
import { Readable } from "node:stream";
import { tool } from "../../scripts/tools/tool.ts";
import type { Cluster } from "./cluster.ts";
import type { TlsFiles } from "./pki.ts";
import { tether } from "./process.ts";
import { REQUEST_TIMEOUT_MS, Writer, type WriterOptions } from "./writers.ts";

export interface KeyValue {
  key: string;
  value: string;
  revision: number;
}

/** Who answered. IDs are in hex. */
export interface Answer {
  clusterId: string;
  memberId: string;
  revision: number;
}

export interface Ending {
  at: number;
  reason: string;
}

export interface Watch extends Disposable {
  events: (KeyValue & { type: "PUT" | "DELETE" })[];
  /** Those that have answered. The library resumes a watch with whatever it finds at the address. */
  clusterIds: Set<string>;
  /** When its stream first broke. The library resumes it, and its caller sees nothing of that. */
  interrupted?: Ending;
  /** Set once the library has given it up. */
  closed?: Ending;
}

export interface Lease extends Disposable {
  id: string;
  renewals: number;
  lost?: Ending;
}

export interface ClientOptions {
  user?: string;
  password?: string;
  /** kube-apiserver pings every 30 s. By default there are none, so only the other side can end a dead connection. */
  pingEveryMs?: number;
  /** Default: gRPC's own pause, which grows with each failed dial. */
  redialEveryMs?: number;
}

interface Reply {
  id: number;
  result?: unknown;
  error?: string;
  done: boolean;
}

const PROGRAM = await tool("client");

/** One process with one client. Given several URLs, the library balances over them. */
export class EtcdClient implements Disposable {
  readonly #process: Deno.ChildProcess;
  readonly #input: WritableStreamDefaultWriter<Uint8Array>;
  readonly #listeners = new Map<number, (reply: Reply) => void>();
  readonly #watches = new Set<Watch>();
  #lastId = 0;
  #ended?: string;

  constructor(urls: string | string[], tls?: TlsFiles, options: ClientOptions = {}) {
    const [command, ...args] = [...tether(), PROGRAM];
    const streams = { stdin: "piped", stdout: "piped", stderr: "piped" } as const;
    this.#process = new Deno.Command(command, { args, clearEnv: true, ...streams }).spawn();
    this.#input = this.#process.stdin.getWriter();
    this.#send({ endpoints: [urls].flat(), tls, ...options });
    this.#read();
  }

  #send(line: object): void {
    // Its end is reported by `#read`.
    this.#input.write(Buffer.from(`${JSON.stringify(line)}\n`)).catch(() => {});
  }

  async #read(): Promise<void> {
    const complaint = new Response(this.#process.stderr).text();
    for await (const line of createInterface({ input: Readable.from(this.#process.stdout) })) {
      const reply: Reply = JSON.parse(line);
      if (reply.id === 0) { for (const watch of this.#watches) watch.interrupted ??= ending(reply); }
      this.#listeners.get(reply.id)?.(reply);
      if (reply.done) this.#listeners.delete(reply.id);
    }
    const error = this.#ended = `the client has ended ${await complaint}`.trim();
    for (const [id, listener] of this.#listeners) listener({ id, error, done: true });
  }

  /** Gives the function that cancels the request. */
  #begin(request: object, listener: (reply: Reply) => void): () => void {
    if (this.#ended) throw new Error(this.#ended);
    const id = ++this.#lastId;
    this.#listeners.set(id, listener);
    this.#send({ id, ...request });
    return () => void (this.#listeners.delete(id) && this.#send({ id, op: "cancel" }));
  }

  /** The requests and their fields are in requests.go. */
  ask<T = Answer>(op: string, fields: object = {}, timeoutMs = REQUEST_TIMEOUT_MS): Promise<T> {
    return new Promise((resolve, reject) =>
      this.#begin(
        { op, timeoutMs, ...fields },
        ({ result, error }) => error ? reject(new Error(error)) : resolve(result as T),
      )
    );
  }

  /** Returns the revision of the write. */
  async put(key: string, value: string | Uint8Array, timeoutMs?: number): Promise<number> {
    return (await this.ask("put", { key, value: base64(value) }, timeoutMs)).revision;
  }

  /** Writes a new key as kube-apiserver does, which kine takes too. */
  async create(key: string, value: string | Uint8Array): Promise<number> {
    return (await this.ask("create", { key, value: base64(value) })).revision;
  }

  async get(key: string, revision = 0): Promise<string | undefined> {
    return (await this.ask<{ kvs: KeyValue[] }>("get", { key, revision })).kvs[0]?.value;
  }

  async range(prefix: string): Promise<KeyValue[]> {
    return (await this.ask<{ kvs: KeyValue[] }>("get", { key: prefix, prefix: true })).kvs;
  }

  async deletePrefix(prefix: string): Promise<void> {
    await this.ask("delete", { key: prefix, prefix: true });
  }

  /** Makes one call over and over, in so many loops at once. The call is a request, such as `{ op: "get", key }`. */
  repeat(call: object, loops: number, durationMs: number): Promise<{ calls: number; seconds: number }> {
    return this.ask("repeat", { call, loops, durationMs }, durationMs + REQUEST_TIMEOUT_MS);
  }

  status(timeoutMs?: number): Promise<Answer & { leaderId: string; learner: boolean }> {
    return this.ask("status", {}, timeoutMs);
  }

  /** The member at the other end of the connection. */
  async memberId(): Promise<string> {
    return (await this.status()).memberId;
  }

  async setAlarm(member: string, alarm: "NOSPACE" | "CORRUPT", raised = true): Promise<void> {
    await this.ask("alarm", { member, alarm, raised });
  }

  /** Resolves once etcd has confirmed the watch. */
  watch(prefix: string, { fromRevision = 0 } = {}): Promise<Watch> {
    return new Promise((resolve, reject) => {
      const fail = (reason: string): void => {
        watch[Symbol.dispose]();
        reject(new Error(`The watch on ${prefix} did not start: ${reason}`));
      };
      const cancel = this.#begin({ op: "watch", key: prefix, prefix: true, revision: fromRevision }, (reply) => {
        clearTimeout(timer);
        if (reply.done) return fail((watch.closed = ending(reply)).reason);
        const { clusterId, events } = reply.result as Answer & Pick<Watch, "events">;
        watch.clusterIds.add(clusterId);
        for (const event of events) watch.events.push(event);
        this.#watches.add(watch);
        resolve(watch);
      });
      const timer = setTimeout(() => fail("no answer"), REQUEST_TIMEOUT_MS);
      const watch: Watch = {
        events: [],
        clusterIds: new Set(),
        [Symbol.dispose]: () => (this.#watches.delete(watch), cancel()),
      };
    });
  }

  /** Puts a key on a new lease, which the library then keeps alive. */
  async holdLease(key: string, ttlSeconds: number): Promise<Lease> {
    const id = await this.ask<string>("grant", { ttl: ttlSeconds });
    await this.ask("put", { key, lease: id });
    return this.keepAlive(id);
  }

  keepAlive(id: string): Lease {
    const cancel = this.#begin({ op: "keep", lease: id }, (reply) => {
      if (reply.done) lease.lost = ending(reply);
      else lease.renewals++;
    });
    const lease: Lease = { id, renewals: 0, [Symbol.dispose]: cancel };
    return lease;
  }

  close(): void {
    this.#input.close().catch(() => {});
    try {
      this.#process.kill("SIGKILL");
    } catch {
      // It had ended.
    }
  }

  [Symbol.dispose](): void {
    this.close();
  }
}

/** Writes over a client of its own, which reconnects only when its connection is closed. */
export function startGrpcWriter(urls: string | string[], options: WriterOptions = {}): Writer {
  return new Writer(new EtcdClient(urls, options.tls), options);
}

export function base64(value: string | Uint8Array): string {
  return Buffer.from(value).toString("base64");
}

function ending({ error }: Reply): Ending {
  return { at: Date.now(), reason: error! };
}

/** Writes about this many incompressible bytes under the prefix, and returns the number of keys. */
export async function fill(
  cluster: Cluster,
  bytes: number,
  { prefix = "/fill/", valueBytes = 256 * 1024 } = {},
): Promise<number> {
  const login = cluster.rootPassword && !cluster.tls ? { user: "root", password: cluster.rootPassword } : {};
  using client = new EtcdClient((await cluster.leader()).clientUrl, cluster.tls, login);
  const count = Math.ceil(bytes / valueBytes);
  const perTransaction = Math.max(1, Math.min(128, Math.floor(1024 * 1024 / valueBytes)));
  for (let first = 0; first < count; first += perTransaction) {
    const length = Math.min(perTransaction, count - first);
    const keys = Array.from({ length }, (_, offset) => prefix + String(first + offset).padStart(8, "0"));
    await client.ask("fill", { keys, valueBytes });
  }
  return count;
}
