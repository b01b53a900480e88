import { Buffer } from "node:buffer";
import { type IncomingMessage, request } from "node:http";
import type { Socket } from "node:net";
import { type Endpoint, formatAddress } from "../core/endpoint.ts";
import { QuorateError } from "../core/errors.ts";
import { formatSize } from "../core/units.ts";
import { abortable } from "../sys/time.ts";
import type { Route } from "./route.ts";
import { connectionFailure, openSocket, type Trust } from "./tls-socket.ts";

const MAX_BODY_BYTES = 4_000_000;

export interface HttpGetOptions {
  /** Names the server in errors: "the supervisor". */
  who: string;
  route: Route;
  tls: Trust;
  headers?: Record<string, string>;
  signal: AbortSignal;
}

export interface HttpReply {
  status: number;
  body: Buffer;
}

/**
 * One request on a connection of its own. It follows no redirect, so its headers reach only this server.
 * `fetch` cannot take a route, skip verification for one request, or send an X.509 v1 certificate.
 */
export async function httpGet(endpoint: Endpoint, path: string, options: HttpGetOptions): Promise<HttpReply> {
  const who = `${options.who} ${endpoint.url}`;
  const host = endpoint.address.transport === "tcp" ? formatAddress(endpoint.address) : "localhost";
  let socket: Socket | undefined;
  try {
    socket = await openSocket(endpoint, options.route, options.tls, options.signal);
    const headers = { host, "user-agent": "quorate", connection: "close", ...options.headers };
    return await abortable(exchange(socket, path, headers, who), options.signal);
  } catch (error) {
    options.signal.throwIfAborted();
    throw connectionFailure(who, error);
  } finally {
    socket?.destroy();
  }
}

async function exchange(
  socket: Socket,
  path: string,
  headers: Record<string, string>,
  who: string,
): Promise<HttpReply> {
  const reply = await new Promise<IncomingMessage>((resolve, reject) =>
    request({ path, headers, createConnection: () => socket }, resolve).on("error", reject).end()
  );
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of reply) {
    chunks.push(chunk);
    size += chunk.length;
    if (size > MAX_BODY_BYTES) {
      throw new QuorateError("failed", `the answer of ${who} is over the limit of ${formatSize(MAX_BODY_BYTES)}`);
    }
  }
  return { status: reply.statusCode ?? 0, body: Buffer.concat(chunks) };
}
