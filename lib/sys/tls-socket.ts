// Connections for HTTP/1.1: to an API server, a supervisor, an egress proxy, or etcd's /metrics.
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

/** Connects, with TLS if the endpoint says so. Destroying the result closes everything. */
export async function openSocket(endpoint: Endpoint, route: Route, trust: Trust, signal: AbortSignal): Promise<Socket> {
  const plain = await route.socket(endpoint.address, signal);
  if (!endpoint.tls) return plain;
  const { ca, cert, key, serverName, unverified } = trust;
  const host = serverName ?? (endpoint.address.transport === "tcp" ? endpoint.address.hostname : "localhost");
  let secure: Socket | undefined;
  try {
    const servername = isIp(host) ? undefined : host;
    const socket = secure = tls.connect({
      socket: plain,
      host,
      servername,
      ca,
      cert,
      key,
      rejectUnauthorized: !unverified,
    });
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
