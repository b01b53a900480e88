import { type Member, memberLabel } from "../core/member.ts";
import { printable } from "../core/text.ts";
import type { EtcdClient } from "../etcd/client.ts";
import { followKeys, type KeyValue, prefixRange, range } from "../etcd/kv.ts";
import { scope } from "../sys/time.ts";
import { PROXIES_PREFIX, PROXY_FORMAT, type ProxyRecord } from "./records.ts";

export interface RegisteredProxy extends ProxyRecord {
  /** Random, and new at each start. */
  id: string;
}

/** The proxies that are registered. A killed one stays for up to 10 s. `serializable` needs no quorum. */
export async function listProxies(
  client: EtcdClient,
  { signal, serializable }: { signal: AbortSignal; serializable?: boolean },
): Promise<RegisteredProxy[]> {
  return toProxies((await range(client, { ...prefixRange(PROXIES_PREFIX), serializable }, { signal })).kvs);
}

function toProxies(kvs: KeyValue[]): RegisteredProxy[] {
  return kvs.flatMap((kv) => {
    const record = PROXY_FORMAT.tryDecode(kv.value);
    if (!record) return [];
    // An answer that is later than its own write is from before a restore, and would pass for that to any new mark.
    const drainAck = record.drainAck > kv.modRevision ? 0 : record.drainAck;
    return [{ id: kv.key.toString().slice(PROXIES_PREFIX.length), ...record, drainAck }];
  }).sort((a, b) => proxyLabel(a) < proxyLabel(b) ? -1 : 1);
}

/** "node-1 (127.0.0.1:23790)" */
export function proxyLabel({ host, listens }: Pick<ProxyRecord, "host" | "listens">): string {
  return printable(`${host} (${listens.join(", ")})`);
}

/** Nothing, if none of these members turns the proxy's clients away. */
export function describeFailingClients(proxy: ProxyRecord, members: Member[]): string | undefined {
  const failing = members.filter(({ id }) => proxy.failing?.includes(id)).map(memberLabel);
  if (failing.length === 0) return undefined;
  const example = proxy.failingClient ? `, as ${printable(proxy.failingClient)} has done` : "";
  return `clients of the proxy on ${proxyLabel(proxy)} fail their TLS handshakes with ${failing.join(", ")}${example}`;
}

/** Waits up to `patienceMs` until `done` holds for every registered proxy. Gives them as last seen. */
export async function awaitProxies(
  client: EtcdClient,
  done: (proxy: RegisteredProxy) => boolean,
  options: { signal: AbortSignal; patienceMs: number },
): Promise<RegisteredProxy[]> {
  using patience = scope(options.signal, options.patienceMs);
  let proxies: RegisteredProxy[] | undefined;
  try {
    for await (const kvs of followKeys(client, prefixRange(PROXIES_PREFIX), patience.signal)) {
      proxies = toProxies(kvs);
      if (proxies.every(done)) break;
    }
  } catch (error) {
    if (options.signal.aborted || !patience.signal.aborted) throw error;
  }
  return proxies ?? await listProxies(client, options);
}
