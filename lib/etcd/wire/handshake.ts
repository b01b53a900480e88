import type { ClientHttp2Session } from "node:http2";
import type { Socket } from "node:net";
import type { PeerCertificate, TLSSocket } from "node:tls";
import { type Endpoint, formatAddress } from "../../core/endpoint.ts";
import { messageOf, QuorateError } from "../../core/errors.ts";
import { formatDuration } from "../../core/units.ts";
import { destroySoon, startSession, WINDOW_BYTES } from "../../net/http2-session.ts";
import type { TlsMaterial } from "../../net/tls-files.ts";
import { explainTls, startTls, withTrueCause } from "../../net/tls-socket.ts";
import { abortable, scope } from "../../sys/time.ts";
import { EtcdError } from "../errors.ts";
import type { Transport } from "./transport.ts";

const ALERT_WAIT_MS = 1000;

export interface Connection {
  session: ClientHttp2Session;
  socket: Socket;
  /** The member's verified certificate, on TLS. */
  certificate?: PeerCertificate;
}

/** Connects, verifies the member, and waits for its first HTTP/2 frame: only that shows it accepted our certificate. */
export async function openConnection(
  endpoint: Endpoint,
  transport: Transport,
  signal: AbortSignal,
): Promise<Connection> {
  const material = transport.tls.current;
  const tooSlow = `no connection within ${formatDuration(transport.dialTimeoutMs)} (--dial-timeout)`;
  using dial = scope(
    signal,
    transport.dialTimeoutMs,
    () => new EtcdError("unavailable", endpoint, "unreachable", tooSlow),
  );
  let plain: Socket | undefined;
  let socket: Socket | undefined;
  let session: ClientHttp2Session | undefined;
  try {
    socket = plain = await transport.route.socket(endpoint.address, dial.signal);
    let certificate: PeerCertificate | undefined;
    if (endpoint.tls) {
      socket = startTls(plain, endpoint, material, ["h2"]);
      await abortable(firstOf(socket, "secureConnect", [socket]), dial.signal);
      certificate = (socket as TLSSocket).getPeerCertificate();
    }
    const authority = endpoint.address.transport === "tcp" ? formatAddress(endpoint.address) : "localhost";
    session = startSession(`${endpoint.tls ? "https" : "http"}://${authority}`, socket);
    await abortable(firstOf(session, "remoteSettings", [socket, session]), dial.signal);
    session.setLocalWindowSize(4 * WINDOW_BYTES);
    return { session, socket, certificate };
  } catch (error) {
    destroySoon(session, socket, plain);
    const cause = session && endpoint.tls
      ? await listenForAlert(endpoint, transport, dial.signal) ?? error
      : await withTrueCause(error, endpoint, transport.route, material, dial.signal);
    throw dial.signal.aborted ? dial.signal.reason : explain(cause, endpoint, material, plain !== undefined);
  }
}

/**
 * Under TLS 1.3 a member rejects our certificate after our side of the handshake is done, and our first write then fails
 * before its alert is read. A second connection that writes nothing gets the alert.
 */
async function listenForAlert(endpoint: Endpoint, transport: Transport, signal: AbortSignal): Promise<unknown> {
  using wait = scope(signal, ALERT_WAIT_MS);
  const sockets: Socket[] = [];
  try {
    sockets.push(await transport.route.socket(endpoint.address, wait.signal));
    sockets.unshift(startTls(sockets[0], endpoint, transport.tls.current, ["h2"]));
    await abortable(firstOf(sockets[0], "data", [sockets[0]]), wait.signal);
  } catch (error) {
    if (/alert/i.test(messageOf(error))) return error;
  } finally {
    for (const socket of sockets) socket.destroy();
  }
}

/** The error listeners stay for good: an error event with no listener would end the process. */
function firstOf(source: NodeJS.EventEmitter, event: string, fallible: NodeJS.EventEmitter[]): Promise<unknown> {
  return new Promise((resolve, reject) => {
    source.once(event, resolve);
    for (const emitter of fallible) {
      emitter.on("error", reject);
      // The error that explains a close may follow it.
      emitter.once("close", () => setTimeout(() => reject(new Error("the connection was closed"))));
    }
  });
}

const NETWORK_REASONS: Record<string, string> = {
  ENOTFOUND: "the name does not resolve",
  EAI_AGAIN: "the name does not resolve",
  EHOSTUNREACH: "no route to the host",
  ENETUNREACH: "the network is unreachable",
  ETIMEDOUT: "the connection timed out",
  EACCES: "permission denied",
};

function explain(error: unknown, endpoint: Endpoint, material: TlsMaterial, connected: boolean): Error {
  // An egress proxy's refusal is its own.
  if (error instanceof QuorateError) return new EtcdError(error.kind, endpoint, "unreachable", error.message);
  const code = String((error as { code?: unknown }).code ?? "");
  const unreachable = (reason: string): EtcdError => new EtcdError("unavailable", endpoint, "unreachable", reason);
  if (!connected) {
    if (code !== "ECONNREFUSED" && code !== "ENOENT") return unreachable(NETWORK_REASONS[code] ?? messageOf(error));
    return new EtcdError(
      "unavailable",
      endpoint,
      "refused",
      code === "ENOENT" ? "no such socket" : "connection refused",
    );
  }
  if (!endpoint.tls) {
    return unreachable("it closed the connection, or does not speak gRPC; if it uses TLS, give https:// and --cacert");
  }
  const fault = explainTls(error, material);
  return fault === undefined
    ? unreachable(`the TLS handshake broke off (${messageOf(error)}); if it does not use TLS, give http://`)
    : new EtcdError("denied", endpoint, "tls", `${fault.reason}; ${fault.remedy}`);
}
