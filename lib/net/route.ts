import { connect, type Socket } from "node:net";
import type { Address } from "../core/endpoint.ts";
import { QuorateError } from "../core/errors.ts";
import { quote } from "../core/text.ts";
import { abortable, after } from "../sys/time.ts";

const LATE_DIAL_MS = 100;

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
    : await dialTcp(address.hostname, address.port, signal);
  try {
    tuneConnection(connection);
  } catch (error) {
    connection.close();
    throw error;
  }
  return connection;
}

/**
 * `Deno.connect` loses the descriptor of a dial that is aborted just as it succeeds, and dials are mostly given up when
 * we were too busy to see that they had. So the caller is released at once, and the dial itself gets a little longer.
 */
async function dialTcp(hostname: string, port: number, signal: AbortSignal): Promise<Deno.Conn> {
  signal.throwIfAborted();
  const late = new AbortController();
  const dialling = Deno.connect({ hostname, port, signal: late.signal });
  try {
    return await abortable(dialling, signal);
  } catch (error) {
    const cancel = after(LATE_DIAL_MS, () => late.abort());
    dialling.then((connection) => connection.close()).catch(() => {}).finally(cancel);
    throw error;
  }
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
