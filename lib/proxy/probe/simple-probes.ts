import { type Endpoint, endpointAt } from "../../core/endpoint.ts";
import { messageOf, systemReason } from "../../core/errors.ts";
import { httpGet } from "../../net/http-get.ts";
import { isRefusal, type Route } from "../../net/route.ts";
import { trustedRoots } from "../../net/tls-files.ts";
import { scope } from "../../sys/time.ts";
import type { Outcome } from "../failover/detector.ts";
import type { Backend } from "../pool/backend.ts";
import type { Probe } from "../pool/monitor.ts";

const PATIENCE_MS = 3000;

export function tcpProbe(signal: AbortSignal): Probe {
  return async ({ endpoint, host }): Promise<Outcome> => {
    using wait = scope(signal, PATIENCE_MS, () => new Error("no connection within 3s"));
    try {
      (await host.stream(endpoint.address, wait.signal)).close();
      return { kind: "answered" };
    } catch (error) {
      const reason = systemReason(wait.signal.reason ?? error);
      return isRefusal(error) ? { kind: "excluded", state: "down", reason } : { kind: "failed", reason };
    }
  };
}

export interface PingOptions {
  port: number;
  route: Route;
  /** The supervisor's CA, as it is now. */
  ca(): string | undefined;
  signal: AbortSignal;
}

/** Asks the k3s or RKE2 supervisor on the member's host. RKE2's etcd outlives its supervisor, so no failure is hard evidence. */
export function pingProbe({ port, ca, route, signal }: PingOptions): Probe {
  const clients = new WeakMap<Backend, Deno.HttpClient>();
  const ping = async (backend: Backend, supervisor: Endpoint, signal: AbortSignal): Promise<number> => {
    if (route.tunnels(supervisor.address)) {
      return (await httpGet(supervisor, "/ping", { who: "it", route, tls: { ca: ca() }, signal })).status;
    }
    const client = clients.get(backend) ?? Deno.createHttpClient({ caCerts: trustedRoots(ca()) });
    clients.set(backend, client);
    const response = await fetch(`${supervisor.url}/ping`, { client, redirect: "error", signal });
    await response.arrayBuffer();
    return response.status;
  };
  return async (backend): Promise<Outcome> => {
    const { address } = backend.endpoint;
    const hostname = address.transport === "tcp" ? address.hostname : "127.0.0.1";
    const supervisor = endpointAt({ transport: "tcp", hostname, port }, true);
    using wait = scope(signal, PATIENCE_MS, () => new Error("no answer within 3s"));
    try {
      const status = await ping(backend, supervisor, wait.signal);
      if (status === 200) return { kind: "answered" };
      return { kind: "failed", reason: `the supervisor ${supervisor.url} answered HTTP ${status}` };
    } catch (error) {
      clients.get(backend)?.close();
      clients.delete(backend);
      const cause = messageOf((error as Error).cause ?? error).replace(/^.*\((Connect|SendRequest)\): /s, "");
      return { kind: "failed", reason: `the supervisor ${supervisor.url}: ${cause}` };
    }
  };
}
