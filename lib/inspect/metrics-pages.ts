// Finds each member's /metrics: on its client port, or where the preset says.
import type { ClusterView, MemberView } from "../cluster/view.ts";
import {
  type Endpoint,
  endpointAt,
  hostIn,
  isLoopback,
  isUnspecified,
  tryParseEndpoint,
  uniqueEndpoints,
} from "../core/endpoint.ts";
import { splitList } from "../core/text.ts";
import { type Access, isRancher } from "../discovery/access.ts";
import { readMetrics } from "../etcd/http.ts";
import { authorOf, type MetricsPage } from "../etcd/metrics-page.ts";
import { presetFlags } from "./member-flags.ts";

/** By member ID. A member whose page cannot be had has no entry. */
export async function readMetricsPages(
  view: ClusterView,
  access: Access,
  signal: AbortSignal,
  patienceMs?: number,
): Promise<Map<string, MetricsPage>> {
  const pages = new Map<string, MetricsPage>();
  const missing = (): MemberView[] => view.members.filter(({ id, client }) => client && !pages.has(id));
  const read = async (endpoint: Endpoint): Promise<void> => {
    const page = await readMetrics(endpoint, access, signal, patienceMs);
    const author = view.members.find(({ id }) => id === authorOf(page));
    if (author) pages.set(author.id, page);
  };
  const onClientPorts = (): Promise<unknown> => Promise.all(missing().map(({ client }) => read(client!.endpoint)));
  const byPreset = async (): Promise<unknown> =>
    Promise.all((await presetEndpoints(access.preset, missing())).map(read));
  // The client port of k3s and RKE2 usually serves no HTTP.
  for (const way of isRancher(access.preset) ? [byPreset, onClientPorts] : [onClientPorts, byPreset]) {
    if (!view.kine && missing().length > 0) await way();
  }
  return pages;
}

/** Where this node's member serves metrics beyond loopback, the others are taken to do so on the same port. */
async function presetEndpoints(preset: Access["preset"], members: MemberView[]): Promise<Endpoint[]> {
  const flags = await presetFlags(preset).catch(() => undefined);
  const listed = splitList(flags?.get("listen-metrics-urls") ?? flags?.get("listen-client-http-urls") ?? "");
  const endpoints = listed.flatMap((url) => tryParseEndpoint(url) ?? []).flatMap(({ address, tls }) => {
    if (address.transport !== "tcp") return [endpointAt(address, tls)];
    const own = isUnspecified(address.hostname) ? "127.0.0.1" : address.hostname;
    const others = isLoopback(address.hostname) ? [] : members.flatMap((m) => hostIn(m.clientUrls[0] ?? "") ?? []);
    return [own, ...others].map((hostname) => endpointAt({ ...address, hostname }, tls));
  });
  return uniqueEndpoints(endpoints);
}
