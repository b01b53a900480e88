// TLS over a route's socket: to a member, an API server, a supervisor or an egress proxy.
import type { Socket } from "node:net";
import tls from "node:tls";
import { type Endpoint, isIp } from "../core/endpoint.ts";
import { messageOf, QuorateError, systemReason } from "../core/errors.ts";
import type { Route } from "./route.ts";
import { abortable } from "./time.ts";
import type { TlsMaterial } from "./tls-files.ts";

export interface Trust extends TlsMaterial {
  /** The name to ask for and verify, in place of the endpoint's host. */
  serverName?: string;
  /** Accept any certificate, on this connection only. */
  unverified?: boolean;
}

export function startTls(socket: Socket, { address }: Endpoint, trust: Trust, ALPNProtocols?: string[]): tls.TLSSocket {
  const { ca, cert, key, serverName, unverified } = trust;
  const host = serverName ?? (address.transport === "tcp" ? address.hostname : "localhost");
  // An IP address may not be sent as the server name; `host` is what the certificate is checked against.
  const servername = isIp(host) ? undefined : host;
  return tls.connect({ socket, host, servername, ca, cert, key, ALPNProtocols, rejectUnauthorized: !unverified });
}

/** Connects, with TLS if the endpoint says so. Destroying the result closes everything. */
export async function openSocket(endpoint: Endpoint, route: Route, trust: Trust, signal: AbortSignal): Promise<Socket> {
  const plain = await route.socket(endpoint.address, signal);
  if (!endpoint.tls) return plain;
  let secure: Socket | undefined;
  try {
    const socket = secure = startTls(plain, endpoint, trust);
    socket.once("close", () => plain.destroy());
    await abortable(
      new Promise((resolve, reject) => {
        socket.once("secureConnect", resolve).on("error", reject);
        // The error that explains a close may follow it.
        socket.once("close", () => setTimeout(() => reject(new Error("it closed the connection"))));
      }),
      signal,
    );
    return socket;
  } catch (error) {
    secure?.destroy();
    plain.destroy();
    throw error;
  }
}

/** `who` names the server, with its address. A certificate that either side refused is `denied`. */
export function connectionFailure(who: string, cause: unknown, tlsRemedy?: string): QuorateError {
  if (cause instanceof QuorateError) return cause;
  const code = String((cause as { code?: unknown } | undefined)?.code ?? "");
  if (
    /CERT|UNABLE_TO|SELF_SIGNED|INVALID_CA|KEY_VALUES|unknown.?ca|handshake.?failure/i.test(code + messageOf(cause))
  ) {
    const remedy = tlsRemedy ? `; ${tlsRemedy}` : "";
    return new QuorateError("denied", `TLS with ${who} failed: ${messageOf(cause)}${remedy}`, { cause });
  }
  const reason = code === "ECONNREFUSED" ? "connection refused" : systemReason(cause);
  return new QuorateError("unavailable", `cannot reach ${who}: ${reason}`, { cause });
}
