import { httpGet } from "../net/http-get.ts";
import { scope } from "../sys/time.ts";
import { type EtcdClient, SHORT_CALL_MS } from "./client.ts";

/** The quota among Prometheus samples. It is negative where the quota is switched off. */
export function quotaInMetrics(text: string): number | undefined {
  const bytes = Number(/^etcd_server_quota_backend_bytes (\S+)$/m.exec(text)?.[1]);
  return Number.isFinite(bytes) && bytes !== 0 ? bytes : undefined;
}

/** Before 3.6, etcd tells its quota only in /metrics. A port that serves only gRPC has none. */
export async function readQuotaMetric(client: EtcdClient, signal: AbortSignal): Promise<number | undefined> {
  const { route, tls: { current: tls } } = client.transport;
  using wait = scope(signal, 2 * SHORT_CALL_MS);
  try {
    const { body } = await httpGet(client.endpoint, "/metrics", { who: "etcd", route, tls, signal: wait.signal });
    return quotaInMetrics(body.toString());
  } catch {
    signal.throwIfAborted();
  }
}
