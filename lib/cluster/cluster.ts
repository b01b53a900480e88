import type { Endpoint } from "../core/endpoint.ts";
import type { Access } from "../discovery/access.ts";
import { EtcdClient } from "../etcd/client.ts";
import type { Transport } from "../etcd/transport.ts";

function transportFor({ tls, route, dialTimeoutMs, credentials }: Access): Transport {
  return { tls, route, dialTimeoutMs, login: credentials && { ...credentials } };
}

/** The connections to one cluster, and where to look for it. */
export class Cluster {
  readonly #clients = new Map<string, EtcdClient>();
  /** Set by the first observation, so that one command never works on two clusters. */
  pinnedId?: string;
  /** The members' addresses as last seen: the first endpoints may have been removed since. */
  remembered: Endpoint[] = [];

  constructor(readonly access: Access, readonly transport: Transport = transportFor(access)) {
    this.pinnedId = access.clusterId;
  }

  client(endpoint: Endpoint): EtcdClient {
    const client = this.#clients.get(endpoint.url) ?? new EtcdClient(endpoint, this.transport);
    this.#clients.set(endpoint.url, client);
    return client;
  }

  close(): void {
    for (const client of this.#clients.values()) client.close();
  }
}
