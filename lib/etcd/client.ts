import type { Buffer } from "node:buffer";
import type { PeerCertificate } from "node:tls";
import { AuthClient, ClusterClient, type ICallable, KVClient, LeaseClient, MaintenanceClient } from "etcd3/lib/rpc.js";
import type { Endpoint } from "../core/endpoint.ts";
import { abortable, sleep } from "../sys/time.ts";
import { EtcdError, etcdSaid } from "./errors.ts";
import { Channel } from "./wire/channel.ts";
import { type MethodCodec, methodCodec } from "./wire/codec.ts";
import type { Transport } from "./wire/transport.ts";

export const SHORT_CALL_MS = 2000;
/** Longer than the 7 s after which etcd itself gives a request up. */
export const LONG_CALL_MS = 10_000;
// etcd hashes the password with bcrypt, which is slow on a loaded machine.
const LOGIN_MS = 10_000;
const RELOGIN_AFTER_MS = 30_000;
// A leader drops proposals while it hands over, for up to an election timeout, which is 5 s under k3s.
const HAND_OVER = { pauseMs: 50, tries: 120 };

export interface CallOptions {
  signal: AbortSignal;
  /** Counted once connected; 0 is none. Default: 2 s for a call, none for a stream. */
  timeoutMs?: number;
  /** A member without a leader refuses at once, and ends open streams. Default: false. */
  requireLeader?: boolean;
  /** Log in only once etcd asks for it: a login needs quorum, and this call may not. Default: false. */
  lazyLogin?: boolean;
  /** On a watch, ask this often how far it has come. Default: never. */
  progressEveryMs?: number;
}

export interface Rpc {
  kv: KVClient;
  lease: LeaseClient;
  cluster: ClusterClient;
  maintenance: MaintenanceClient;
  auth: AuthClient;
}

/**
 * One endpoint's etcd API: etcd3's typed clients over our own channel, in place of its connection pool, which resends
 * writes, hides errors and cannot verify an IP address. Only a call that etcd turned away unapplied, for its token or
 * during a hand-over, is ever sent again.
 */
export class EtcdClient {
  readonly #channel: Channel;
  #loggingIn?: Promise<void>;

  constructor(readonly endpoint: Endpoint, readonly transport: Transport) {
    this.#channel = new Channel(endpoint, transport);
  }

  rpc(options: CallOptions): Rpc {
    return rpcOver((method, request) => this.#unary(method, request, options).then(method.decode));
  }

  /** A unary call whose reply stays undecoded, for readers of bulk data. */
  callBytes(service: string, name: string, request: unknown, options: CallOptions): Promise<Buffer> {
    return this.#unary(methodCodec(service, name), request, options);
  }

  /** Sends one request on a streaming method and yields the replies. Leaving the loop cancels it. */
  async *stream<Reply>(service: string, name: string, request: unknown, options: CallOptions): AsyncGenerator<Reply> {
    const method = methodCodec(service, name);
    for await (const reply of this.#call(method, request, { timeoutMs: 0, ...options })) {
      yield method.decode(reply) as Reply;
    }
  }

  /** Like `stream`, for replies that may be too large to hold: yields the bytes as they come, with gRPC's framing. */
  streamRaw(service: string, name: string, request: unknown, options: CallOptions): AsyncGenerator<Buffer> {
    return this.#call(methodCodec(service, name), request, { timeoutMs: 0, ...options, raw: true });
  }

  /** Connects if need be. On TLS, gives the certificate that the member showed. */
  async connect(signal: AbortSignal): Promise<PeerCertificate | undefined> {
    return (await this.#channel.connect(signal)).certificate;
  }

  /** The time of a call that the member's gRPC server answers by itself. */
  roundTripMs(signal: AbortSignal): Promise<number> {
    return this.#channel.roundTripMs({ signal, timeoutMs: SHORT_CALL_MS, metadata: {} });
  }

  get connected(): boolean {
    return this.#channel.connected;
  }

  /** Sets what to call when an established connection ends. */
  onDisconnect(action: (broke: boolean) => void): void {
    this.#channel.onDisconnect = action;
  }

  /** Drops the connection; the next call dials afresh. */
  reset(): void {
    this.#channel.reset();
  }

  /** Like `reset`, unless a call, such as a long defragmentation, still waits on the connection. */
  resetIfIdle(): void {
    if (this.#channel.idle) this.#channel.reset();
  }

  close(): void {
    this.#channel.close();
  }

  async #unary(method: MethodCodec, request: unknown, options: CallOptions): Promise<Buffer> {
    let reply: Buffer | undefined;
    for await (const message of this.#call(method, request, options)) reply = message;
    if (reply === undefined) throw new EtcdError("unavailable", this.endpoint, "lost", "the reply was empty");
    return reply;
  }

  async *#call(
    method: MethodCodec,
    request: unknown,
    options: CallOptions & { raw?: boolean },
  ): AsyncGenerator<Buffer> {
    const { login } = this.transport;
    const isLogin = method.method === "Authenticate";
    const encoded = method.encode(request);
    const { progressEveryMs: everyMs } = options;
    const reminder = everyMs ? { message: method.encode({ progress_request: {} }), everyMs } : undefined;
    if (login && login.token === undefined && !options.lazyLogin && !isLogin) await this.#logIn(options);
    for (let logins = 0, drops = 0;;) {
      const token = isLogin ? undefined : login?.token;
      const metadata = { ...(token && { token }), ...(options.requireLeader && { hasleader: "true" }) };
      let replied = false;
      try {
        const call = { signal: options.signal, timeoutMs: options.timeoutMs ?? SHORT_CALL_MS, metadata, reminder };
        for await (const reply of this.#channel.call(method, encoded, { ...call, raw: options.raw })) {
          replied = true;
          yield reply;
        }
        return;
      } catch (error) {
        if (etcdSaid(error, "proposal dropped") && ++drops < HAND_OVER.tries) {
          await sleep(HAND_OVER.pauseMs, options.signal);
          continue;
        }
        const needsLogin = etcdSaid(error, "user name is empty", "invalid auth token", "auth store is old") ||
          (!token && etcdSaid(error, "permission denied"));
        if (!login || isLogin || replied || logins++ > 1 || !needsLogin) throw error;
        if (login.token !== token) continue;
        await this.#logIn(options).catch((error) => {
          // A learner knows no token from before its copy of the data, and gives none. So a voter must give a new one.
          if (etcdSaid(error, "learner") && login.token === token) login.token = undefined;
          throw error;
        });
      }
    }
  }

  async #logIn({ signal }: CallOptions): Promise<void> {
    const login = this.transport.login!;
    // Each attempt costs etcd a bcrypt hash and a log line, so a wrong password is not tried again at once.
    if (login.refusal && performance.now() < login.refusal.until) throw login.refusal.error;
    const authenticate = async (): Promise<void> => {
      try {
        // Several calls may wait for this one, so no caller's signal may end it. Closing the client does.
        const { auth } = this.rpc({ signal: new AbortController().signal, timeoutMs: LOGIN_MS });
        login.token = (await auth.authenticate({ name: login.user, password: login.password })).token;
      } catch (error) {
        if (etcdSaid(error, "authentication failed")) {
          login.token = undefined;
          login.refusal = { error, until: performance.now() + RELOGIN_AFTER_MS };
        }
        if (etcdSaid(error, "authentication is not enabled")) login.token = "";
        // The call that waits for this login was never sent, whatever became of the login.
        else if (error instanceof EtcdError && (error.failure === "timeout" || error.failure === "lost")) {
          throw new EtcdError("unavailable", this.endpoint, "unreachable", `could not log in: ${error.reason}`);
        } else throw error;
      } finally {
        this.#loggingIn = undefined;
      }
    };
    await abortable(this.#loggingIn ??= authenticate(), signal);
  }
}

function rpcOver(exec: (method: MethodCodec, request: unknown) => Promise<unknown>): Rpc {
  const callable: ICallable<unknown> = {
    exec: <T>(service: string, name: string, request: unknown) =>
      exec(methodCodec(service, name), request) as Promise<T>,
    withConnection: () => Promise.reject(new Error("streams go through EtcdClient.stream")),
    markFailed: () => {},
    callOptionsFactory: undefined,
  };
  return {
    kv: new KVClient(callable),
    lease: new LeaseClient(callable),
    cluster: new ClusterClient(callable),
    maintenance: new MaintenanceClient(callable),
    auth: new AuthClient(callable),
  };
}
