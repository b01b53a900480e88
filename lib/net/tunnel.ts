// A route through an egress proxy, by HTTP CONNECT or Konnectivity's gRPC.
import { Buffer } from "node:buffer";
import { type Address, type Endpoint, formatAddress, type TcpAddress, tryParseEndpoint } from "../core/endpoint.ts";
import { QuorateError } from "../core/errors.ts";
import { printable } from "../core/text.ts";
import { writeAll } from "../sys/files.ts";
import { abortable } from "../sys/time.ts";
import { type ByteStream, directRoute, type Route } from "./route.ts";
import { connectionFailure, openSocket, type Trust } from "./tls-socket.ts";
import { socketOver, streamOver, withEarlyBytes } from "./tunnel-streams.ts";

const MAX_HEAD_BYTES = 16 * 1024;
const TLS_REMEDY = "check --egress-cacert, --egress-cert and --egress-key";

export interface EgressProxy {
  endpoint: Endpoint;
  /** It is Konnectivity's server in gRPC mode. */
  grpc?: boolean;
  /** The value of `Proxy-Authorization`. */
  authorization?: string;
}

export interface TunnelOptions {
  /** For an https:// proxy. Default: the system's roots, and no client certificate. */
  trust?: () => Promise<Trust>;
  /** Addresses to dial directly. Unix sockets always are. */
  bypass?: (target: TcpAddress) => boolean;
}

/** Errors never show the text, which may hold a password. */
export function parseEgressUrl(text: string): EgressProxy {
  const trimmed = text.trim();
  if (/^grpc\+unix:/i.test(trimmed)) return { ...parseEgressUrl(trimmed.slice("grpc+".length)), grpc: true };
  const [, scheme = "", login, rest] = /^unixs?:/i.test(trimmed)
    ? [, "", undefined, trimmed]
    : /^(\w+:\/\/)?(?:(.*)@)?(.*)$/s.exec(trimmed)!;
  const endpoint = tryParseEndpoint(scheme + rest, { port: /^https:/i.test(scheme) ? 443 : 80 });
  if (!endpoint) {
    throw new QuorateError(
      "usage",
      "an egress proxy is http://host:port, https://host:port, unix:///path or grpc+unix:///path",
    );
  }
  if (!login) return { endpoint };
  const bytes = Buffer.from(login.includes(":") ? login : `${login}:`).toString("latin1")
    .replace(/%([\da-f]{2})/gi, (_, hex) => String.fromCharCode(parseInt(hex, 16)));
  return { endpoint, authorization: `Basic ${btoa(bytes)}` };
}

/** Whatever goes wrong before the tunnel is open is a `QuorateError` that names the egress proxy. */
export function tunnelRoute(proxy: EgressProxy, options: TunnelOptions = {}): Route {
  const tunnels = (address: Address): boolean => address.transport === "tcp" && !options.bypass?.(address);
  return {
    tunnels,
    stream: (address, signal) =>
      tunnels(address) ? openTunnel(proxy, address, options, signal) : directRoute.stream(address, signal),
    socket: (address, signal) =>
      tunnels(address)
        ? openTunnel(proxy, address, options, signal).then(socketOver)
        : directRoute.socket(address, signal),
  };
}

async function openTunnel(
  { endpoint, authorization, grpc }: EgressProxy,
  target: Address,
  { trust }: TunnelOptions,
  signal: AbortSignal,
): Promise<ByteStream> {
  const who = `the egress proxy ${grpc ? "grpc+" : ""}${endpoint.url}`;
  const authority = formatAddress(target);
  const login = authorization ? `Proxy-Authorization: ${authorization}\r\n` : "";
  let stream: ByteStream | undefined;
  try {
    if (grpc) return await (await import("./konnectivity.ts")).openGrpcTunnel(endpoint.address, target, who, signal);
    stream = endpoint.tls
      ? streamOver(await openSocket(endpoint, directRoute, await trust?.() ?? {}, signal))
      : await directRoute.stream(endpoint.address, signal);
    const request = Buffer.from(`CONNECT ${authority} HTTP/1.1\r\nHost: ${authority}\r\n${login}\r\n`);
    const [, reply] = await abortable(
      Promise.all([writeAll(stream, request).catch(() => {}), readReply(stream)]),
      signal,
    );
    if (reply.status < 200 || reply.status > 299) throw refusal(who, authority, reply);
    return reply.early.length > 0 ? withEarlyBytes(stream, [reply.early].values()) : stream;
  } catch (error) {
    stream?.close();
    signal.throwIfAborted();
    throw connectionFailure(who, error, TLS_REMEDY);
  }
}

export interface ConnectReply {
  status: number;
  reason: string;
  /** What followed the head: a member without TLS speaks first. */
  early: Uint8Array;
}

export async function readReply(stream: Pick<ByteStream, "read">): Promise<ConnectReply> {
  const buffer = Buffer.alloc(MAX_HEAD_BYTES);
  for (let size = 0; size < buffer.length;) {
    const count = await stream.read(buffer.subarray(size));
    if (count === null) throw new Error("it closed the connection without an answer");
    size += count;
    const text = buffer.toString("latin1", 0, size);
    if (!"HTTP/1.".startsWith(text.slice(0, 7))) break;
    const end = /\r?\n\r?\n/.exec(text);
    if (!end) continue;
    const [, status, reason] = /^HTTP\/1\.\d (\d{3})(?!\d) ?([^\r\n]{0,80})/.exec(text) ?? [];
    if (status === undefined) break;
    return { status: Number(status), reason, early: buffer.subarray(end.index + end[0].length, size) };
  }
  throw new Error(
    "its answer is not HTTP; check the scheme and the port, and for Konnectivity with --mode=grpc write grpc+unix://",
  );
}

function refusal(who: string, authority: string, { status, reason }: ConnectReply): QuorateError {
  const answer = `HTTP ${status} ${printable(reason)}`.trim();
  if (status >= 500 || status === 408 || status === 429) {
    return new QuorateError("unavailable", `${who} could not connect to ${authority} (${answer})`);
  }
  const remedy = status === 407 || status === 401
    ? "it wants a valid user and password, in the URL in QUORATE_EGRESS_PROXY"
    : "allow CONNECT to that host and port there";
  return new QuorateError("denied", `${who} refused a tunnel to ${authority} (${answer}); ${remedy}`);
}
