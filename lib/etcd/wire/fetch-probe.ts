import { Buffer } from "node:buffer";
import type { IRangeResponse } from "etcd3/lib/rpc.js";
import type { Endpoint } from "../../core/endpoint.ts";
import { Deframer, frame } from "../../net/grpc-framing.ts";
import { trustedRoots } from "../../net/tls-files.ts";
import { GRPC_CODES } from "../errors.ts";
import { HEALTH_KEY } from "../status.ts";
import { methodCodec } from "./codec.ts";
import { type Header, toHeader } from "./header.ts";
import type { Transport } from "./transport.ts";

/** A linearizable read with `fetch`, as a unary gRPC call over one long-lived HTTP/2 connection. */
export class FetchProbe {
  readonly #range = methodCodec("KV", "Range");
  readonly #body = frame(this.#range.encode({ key: Buffer.from(HEALTH_KEY) }));
  #client?: Deno.HttpClient;

  constructor(readonly endpoint: Endpoint, readonly transport: Transport) {}

  /**
   * `fetch` cannot use a tunnel, nor TLS on a Unix socket. And it trusts the public roots beside the CA that it is
   * given, so it may not carry a token that is meant only for those whom that CA vouches for.
   */
  static reaches({ address, tls }: Endpoint, { route, login }: Transport): boolean {
    return address.transport === "tcp" && !route.tunnels(address) && !(tls && login);
  }

  /** Gives no header when the read failed. `fetch` cannot read trailers, so it cannot say why. */
  async read(signal: AbortSignal): Promise<Header | undefined> {
    const { tls, login, observer } = this.transport;
    let code: number = GRPC_CODES.indexOf("Unavailable");
    observer?.started(this.#range);
    try {
      const { ca, cert, key } = tls.current;
      const identity = cert !== undefined && key !== undefined ? { cert, key } : {};
      this.#client ??= Deno.createHttpClient({
        caCerts: trustedRoots(ca),
        ...identity,
        http1: false,
        http2: true,
      });
      observer?.sent(this.#range);
      const response = await fetch(this.endpoint.url + this.#range.path, {
        method: "POST",
        headers: {
          "content-type": "application/grpc",
          te: "trailers",
          hasleader: "true",
          ...(login?.token && { token: login.token }),
        },
        body: this.#body,
        client: this.#client,
        redirect: "error",
        signal,
      });
      const [reply] = new Deframer().push(Buffer.from(await response.arrayBuffer()));
      code = reply ? 0 : Number(response.headers.get("grpc-status") ?? GRPC_CODES.indexOf("Unknown"));
      if (!reply) return undefined;
      observer?.received(this.#range);
      return toHeader((this.#range.decode(reply) as IRangeResponse).header);
    } catch {
      // A read that was only overtaken by another says nothing against the connection.
      if (!signal.aborted) this.close();
      return undefined;
    } finally {
      observer?.handled(this.#range, GRPC_CODES[code] ?? "Unknown");
    }
  }

  /** The next read dials afresh, with the TLS files as they are then. */
  close(): void {
    this.#client?.close();
    this.#client = undefined;
  }
}
