// What etcd tells only over HTTP. A port that serves gRPC alone tells none of it.
import type { Endpoint } from "../core/endpoint.ts";
import { listAt, textAt, tryParseJson } from "../core/json.ts";
import { httpGet } from "../net/http-get.ts";
import { scope } from "../sys/time.ts";
import { type EtcdClient, SHORT_CALL_MS } from "./client.ts";
import { type MetricsPage, parseMetricsPage, quotaOf } from "./metrics-page.ts";
import type { Transport } from "./wire/transport.ts";

type Way = Pick<Transport, "route" | "tls">;

/** Empty if it cannot be had. The endpoint need not be a client port. */
export async function readMetrics(
  endpoint: Endpoint,
  transport: Way,
  signal: AbortSignal,
  timeoutMs: number = SHORT_CALL_MS,
): Promise<MetricsPage> {
  return parseMetricsPage(await readPage({ endpoint, transport }, "/metrics", signal, timeoutMs));
}

/** What a dashboard needs of the page: the disk, the leader, the versions, the links and the load. */
const FOR_DASHBOARDS = new RegExp(
  `^(# (HELP|TYPE) )?etcd_(${
    [
      "disk_(wal_fsync|backend_commit)_duration_seconds",
      "server_(has_leader|is_leader|leader_changes_seen_total|proposals_|slow_|version)",
      "cluster_version",
      "network_peer_round_trip_time_seconds",
      "mvcc_(put|delete|range|txn)_total",
      "debugging_mvcc_(keys|watcher)_total",
    ].join("|")
  }).*\n`,
  "gm",
);

/** In etcd's own words. Empty if it cannot be had. */
export async function readDashboardSeries(endpoint: Endpoint, transport: Way, signal: AbortSignal): Promise<string> {
  return (await readPage({ endpoint, transport }, "/metrics", signal, SHORT_CALL_MS)).match(FOR_DASHBOARDS)?.join("") ??
    "";
}

/** Before 3.6, etcd tells its quota only in /metrics. */
export async function readQuotaMetric(client: EtcdClient, signal: AbortSignal): Promise<number | undefined> {
  return quotaOf(await readMetrics(client.endpoint, client.transport, signal, 2 * SHORT_CALL_MS));
}

/** Only a member that runs with `--enable-v2` shows them. */
export async function holdsV2Keys(client: EtcdClient, signal: AbortSignal): Promise<boolean> {
  return listAt(tryParseJson(await readPage(client, "/v2/keys/", signal, SHORT_CALL_MS)), "node", "nodes").length > 0;
}

/** The series that all members have agreed to speak, such as "3.5". It rises once the last of them is upgraded. */
export async function readClusterVersion(client: EtcdClient, signal: AbortSignal): Promise<string | undefined> {
  const version = textAt(tryParseJson(await readPage(client, "/version", signal, SHORT_CALL_MS)), "etcdcluster");
  return /^\d+\.\d+/.exec(version ?? "")?.[0];
}

/** The words that the member was started with. Its variables and its configuration file do not show. */
export async function readCommandLine(client: EtcdClient, signal: AbortSignal): Promise<string[]> {
  return listAt(tryParseJson(await readPage(client, "/debug/vars", signal, SHORT_CALL_MS)), "cmdline").map(String);
}

/** Empty if it cannot be had. */
async function readPage(
  client: { endpoint: Endpoint; transport: Way },
  path: string,
  signal: AbortSignal,
  timeoutMs: number,
): Promise<string> {
  const { route, tls: { current: tls } } = client.transport;
  using wait = scope(signal, timeoutMs);
  try {
    return (await httpGet(client.endpoint, path, { who: "etcd", route, tls, signal: wait.signal })).body.toString();
  } catch {
    signal.throwIfAborted();
    return "";
  }
}
