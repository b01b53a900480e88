import { connect, type Socket } from "node:net";
import type { Address } from "../core/endpoint.ts";
import { QuorateError } from "../core/errors.ts";
import { quote } from "../core/text.ts";
import { abortable } from "../sys/time.ts";

/** The part of `Deno.Conn` that the relay needs. */
export interface ByteStream {
  read(buffer: Uint8Array): Promise<number | null>;
  write(bytes: Uint8Array): Promise<number>;
  closeWrite(): Promise<void>;
  close(): void;
}

/** How bytes reach a member: directly, or through an egress proxy. The caller closes what it gets. */
export interface Route {
  /** Whether this address is reached through a tunnel, which `fetch` cannot use. */
  tunnels(address: Address): boolean;
  /** For relayed clients. */
  stream(address: Address, signal: AbortSignal): Promise<ByteStream>;
  /** For our own calls, which run TLS and HTTP/2 over it. */
  socket(address: Address, signal: AbortSignal): Promise<Socket>;
}

export const directRoute: Route = {
  tunnels: () => false,
  stream: (address, signal) => dialStream(address, signal).catch((error) => explainDenial(address, error)),
  socket: (address, signal) => dialSocket(address, signal).catch((error) => explainDenial(address, error)),
};

/** kine's socket has mode 0600 and Konnectivity's 0770, and the packaged service may read root's files but not write. */
async function explainDenial(address: Address, cause: unknown): Promise<never> {
  const denied = cause instanceof Deno.errors.PermissionDenied || (cause as { code?: string }).code === "EACCES";
  if (!denied || address.transport !== "unix") throw cause;
  const stat = await Deno.stat(address.path).catch(() => undefined);
  const settings = (stat?.mode ?? 0) & 0o020
    ? `the line SupplementaryGroups=${stat!.gid}`
    : "the lines AmbientCapabilities=CAP_DAC_OVERRIDE and CapabilityBoundingSet=CAP_DAC_OVERRIDE";
  const message = `this user may not write to the socket ${quote(address.path)}, as connecting needs; run as root, ` +
    `or for the service run "systemctl edit quorate" and add under [Service] ${settings}`;
  throw new QuorateError("denied", message, { cause });
}

/** Nothing listens there. Unlike silence, that needs no witness. */
export function isRefusal(error: unknown): boolean {
  return ["ECONNREFUSED", "ENOENT"].includes((error as { code?: string } | undefined)?.code ?? "");
}

export function tuneConnection(connection: Deno.Conn): void {
  if (connection.localAddr.transport !== "tcp") return;
  (connection as Deno.TcpConn).setNoDelay(true);
  (connection as Deno.TcpConn).setKeepAlive(true);
}

async function dialStream(address: Address, signal: AbortSignal): Promise<ByteStream> {
  const connection = address.transport === "unix"
    ? await Deno.connect(address)
    : await Deno.connect({ hostname: address.hostname, port: address.port, signal });
  try {
    tuneConnection(connection);
  } catch (error) {
    connection.close();
    throw error;
  }
  return connection;
}

async function dialSocket(address: Address, signal: AbortSignal): Promise<Socket> {
  const socket = address.transport === "unix" ? connect({ path: address.path }) : connect({
    host: address.hostname,
    port: address.port,
    noDelay: true,
    keepAlive: true,
    keepAliveInitialDelay: 30_000,
  });
  try {
    await abortable(new Promise((resolve, reject) => socket.once("connect", resolve).on("error", reject)), signal);
    return socket;
  } catch (error) {
    socket.destroy();
    throw error;
  }
}
