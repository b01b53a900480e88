import type { Address } from "../../core/endpoint.ts";
import { printableJson } from "../../core/text.ts";
import { boundAddress, listenError, removeStaleSocket } from "../listen.ts";
import type { ProxyMetrics } from "./metrics.ts";
import type { ProxyStatus } from "./status.ts";

export interface Admin {
  address: Address;
  close(): Promise<void>;
}

/** The read-only HTTP port. */
export async function serveAdmin(address: Address, metrics: ProxyMetrics, status: () => ProxyStatus): Promise<Admin> {
  const handler = async (request: Request): Promise<Response> => {
    if (request.method !== "GET" && request.method !== "HEAD") {
      return new Response("only GET and HEAD\n", { status: 405, headers: { allow: "GET, HEAD" } });
    }
    switch (URL.parse(request.url)?.pathname) {
      case "/healthz":
        return new Response("ok\n");
      case "/readyz":
        return status().ready ? new Response("ok\n") : new Response("no member answers\n", { status: 503 });
      case "/status":
        return new Response(`${printableJson(status())}\n`, { headers: { "content-type": "application/json" } });
      case "/metrics":
        return new Response(await metrics.render(status()), { headers: { "content-type": metrics.contentType } });
      default:
        return new Response("the routes are /metrics, /healthz, /readyz and /status\n", { status: 404 });
    }
  };
  const common = { onListen: (): void => {} };
  try {
    if (address.transport === "unix") await removeStaleSocket(address.path);
    const server = address.transport === "unix"
      ? Deno.serve({ ...common, path: address.path }, handler)
      : Deno.serve({ ...common, hostname: address.hostname, port: address.port }, handler);
    const close = async (): Promise<void> => {
      // Not awaited: a scraper that keeps its request open must not delay the exit.
      server.shutdown().catch(() => {});
      if (address.transport === "unix") await Deno.remove(address.path).catch(() => {});
    };
    return { address: boundAddress(server), close };
  } catch (cause) {
    throw listenError(cause, address, "--admin-listen");
  }
}
