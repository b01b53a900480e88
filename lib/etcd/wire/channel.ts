import type { Buffer } from "node:buffer";
import http2, { type ClientHttp2Stream, type IncomingHttpHeaders } from "node:http2";
import type { Endpoint } from "../../core/endpoint.ts";
import { messageOf } from "../../core/errors.ts";
import { formatDuration } from "../../core/units.ts";
import { Deframer, frame } from "../../net/grpc-framing.ts";
import { destroySoon } from "../../net/http2-session.ts";
import { abortable, after, onAbort, scope } from "../../sys/time.ts";
import { EtcdError, type GrpcCode, statusError } from "../errors.ts";
import type { MethodCodec } from "./codec.ts";
import { type Connection, openConnection } from "./handshake.ts";
import type { Transport } from "./transport.ts";

// etcd counts a ping as abuse when no stream is open, or within 5 s of the last one.
const PING_EVERY_MS = 30_000;
const PING_PATIENCE_MS = 10_000;
const NO_METHOD = { path: "/quorate.Distance/Measure", method: "Measure" };

export interface ChannelCall {
  signal: AbortSignal;
  /** Counted once connected. 0 is none. */
  timeoutMs: number;
  metadata: Record<string, string>;
  /** Yield the bytes as they come, with gRPC's framing. */
  raw?: boolean;
  /** A further request, sent over and over on a watch. */
  reminder?: { message: Uint8Array; everyMs: number };
}

interface Link {
  opening: Promise<Connection>;
  life: AbortController;
  calls: number;
  open?: boolean;
}

/** gRPC to one endpoint over one HTTP/2 connection, dialled on demand. It never retries. */
export class Channel {
  #link?: Link;
  /** Connections that got a GOAWAY, and still have calls to finish. */
  readonly #retired = new Set<Link>();
  #closed = false;
  /** Called when an established connection ends, for whatever reason. `broke` says that it was not ended by us or by a GOAWAY. */
  onDisconnect?: (broke: boolean) => void;

  constructor(readonly endpoint: Endpoint, readonly transport: Transport) {}

  get connected(): boolean {
    return this.#link?.open === true;
  }

  get idle(): boolean {
    return (this.#link?.calls ?? 0) === 0;
  }

  async connect(signal: AbortSignal): Promise<Connection> {
    signal.throwIfAborted();
    if (this.#closed) throw new EtcdError("unavailable", this.endpoint, "unreachable", "the client is closed");
    if (!this.#link) {
      const life = new AbortController();
      const link: Link = this.#link = {
        life,
        calls: 0,
        opening: openConnection(this.endpoint, this.transport, life.signal),
      };
      const drop = (): void => this.#end(link, true);
      link.opening.then((connection) => {
        link.open = true;
        connection.session.once("goaway", () => link.calls > 0 ? this.#retire(link) : this.#end(link));
        keepAlive(connection, () => link.calls > 0, life.signal, drop);
      }, drop);
    }
    return await abortable(this.#link.opening, signal);
  }

  /** Drops the connection, and the calls on it. The next call dials afresh. */
  reset(): void {
    if (this.#link) this.#end(this.#link);
  }

  close(): void {
    this.#closed = true;
    this.reset();
    for (const link of this.#retired) this.#end(link);
  }

  #retire(link: Link, broke: boolean = false): void {
    if (this.#link !== link) return;
    this.#link = undefined;
    this.#retired.add(link);
    if (link.open) this.onDisconnect?.(broke);
  }

  #end(link: Link, broke: boolean = false): void {
    this.#retire(link, broke);
    this.#retired.delete(link);
    link.life.abort(new EtcdError("unavailable", this.endpoint, "unreachable", "the dial was given up"));
  }

  /** Sends one request and yields the replies, with back-pressure. Leaving the loop cancels the call. */
  async *call(method: MethodCodec, request: Uint8Array, options: ChannelCall): AsyncGenerator<Buffer> {
    const { observer } = this.transport;
    let code: GrpcCode = "Canceled";
    observer?.started(method);
    try {
      const connection = await this.connect(options.signal);
      const link = this.#link;
      if (link) link.calls++;
      try {
        const counts = observer && { sent: () => observer.sent(method), received: () => observer.received(method) };
        yield* this.#exchange(connection, method, request, options, counts);
      } finally {
        if (link && --link.calls === 0 && this.#retired.has(link)) this.#end(link);
      }
      code = "OK";
    } catch (error) {
      if (error instanceof EtcdError) code = error.code;
      throw error;
    } finally {
      observer?.handled(method, code);
    }
  }

  /** It calls a method that no server has, since etcd would count frequent PINGs as abuse. */
  async roundTripMs(options: ChannelCall): Promise<number> {
    const connection = await this.connect(options.signal);
    const startedAt = performance.now();
    await Array.fromAsync(this.#exchange(connection, NO_METHOD, new Uint8Array(), options)).catch((error) => {
      if (!(error instanceof EtcdError && error.code === "Unimplemented")) throw error;
    });
    return performance.now() - startedAt;
  }

  async *#exchange(
    connection: Connection,
    method: Pick<MethodCodec, "path" | "method">,
    request: Uint8Array,
    options: ChannelCall,
    observer?: { sent(): void; received(): void },
  ): AsyncGenerator<Buffer> {
    const { endpoint } = this;
    const late = (): EtcdError =>
      new EtcdError("unavailable", endpoint, "timeout", `no answer within ${formatDuration(options.timeoutMs)}`);
    const lost = (why: string): EtcdError => new EtcdError("unavailable", endpoint, "lost", why);
    const unsent = (): EtcdError =>
      new EtcdError("unavailable", endpoint, "unreachable", "it is closing the connection");
    using call = scope(options.signal, options.timeoutMs || undefined, late);
    let stream: ClientHttp2Stream | undefined;
    let headers: IncomingHttpHeaders = {};
    const deframer = new Deframer();
    try {
      stream = connection.session.request({
        ":method": "POST",
        ":path": method.path,
        "content-type": "application/grpc",
        te: "trailers",
        ...options.metadata,
      });
      const remember = (received: IncomingHttpHeaders): void => void (headers = { ...headers, ...received });
      stream.on("response", remember).on("trailers", remember).on("error", () => {});
      onAbort(call.signal, () => cancel(stream!));
      // etcd ends a watch when the client ends its side.
      if (method.method === "Watch") stream.write(frame(request));
      else stream.end(frame(request));
      observer?.sent();
      if (options.reminder) remind(stream, options.reminder, call.signal);
      for await (const chunk of stream) {
        for (const message of options.raw ? [chunk] : deframer.push(chunk)) {
          observer?.received();
          yield message;
        }
      }
    } catch (error) {
      call.signal.throwIfAborted();
      if (!stream) {
        this.reset();
        throw unsent();
      }
      if (stream.rstCode === http2.constants.NGHTTP2_REFUSED_STREAM) throw unsent();
      if (headers["grpc-status"] === undefined) throw lost(`the connection broke (${messageOf(error)})`);
    }
    const status = headers["grpc-status"];
    if (status === undefined) {
      call.signal.throwIfAborted();
      const http = headers[":status"];
      throw lost(
        http === undefined || Number(http) === 200 ? "the connection broke" : `it answered HTTP ${http}, not gRPC`,
      );
    }
    if (status !== "0") {
      throw statusError(endpoint, Number(status), decodeMessage(String(headers["grpc-message"] ?? "")));
    }
    if (deframer.incomplete || !stream?.readableEnded) throw call.signal.reason ?? lost("the reply was cut short");
  }
}

function remind(stream: ClientHttp2Stream, reminder: NonNullable<ChannelCall["reminder"]>, life: AbortSignal): void {
  const timer = setInterval(() => stream.writable && stream.write(frame(reminder.message)), reminder.everyMs);
  onAbort(life, () => clearInterval(timer));
}

function cancel(stream: ClientHttp2Stream): void {
  if (stream.destroyed) return;
  destroySoon({ destroy: () => stream.destroyed || stream.close(http2.constants.NGHTTP2_CANCEL) }, stream);
}

function decodeMessage(percentEncoded: string): string {
  try {
    return decodeURIComponent(percentEncoded);
  } catch {
    return percentEncoded;
  }
}

/** Ties the connection to `life`, and calls `drop` when it ends or stops answering pings. */
function keepAlive({ session, socket }: Connection, busy: () => boolean, life: AbortSignal, drop: () => void): void {
  let cancelPatience = (): void => {};
  const timer = setInterval(() => {
    if (!busy() || session.destroyed) return;
    cancelPatience = after(PING_PATIENCE_MS, drop);
    session.ping(() => cancelPatience());
  }, PING_EVERY_MS);
  session.once("close", drop).on("error", drop);
  onAbort(life, () => {
    clearInterval(timer);
    cancelPatience();
    destroySoon(session, socket);
  });
}
