// `client list`.
import type { Grant } from "../../../etcd/users.ts";
import { type IssuedClient, readIssuedClients } from "../../../inspect/issued-clients.ts";
import type { Reporting } from "../../../sys/log.ts";
import { isEnforced, readTenants } from "../../clients/users.ts";
import { readNodeTokens } from "../../pki/access.ts";
import { holdAuthority } from "../../pki/held-authority.ts";
import { isRemoved } from "../../rules/clients.ts";
import type { NodeStore } from "../../state/store.ts";
import { startOnNode } from "./shared.ts";

export interface ListedClient {
  name: string;
  /** Absent for one that has only a certificate. */
  grants?: Grant[];
  /** Absent for one that has only a user. */
  entry?: IssuedClient;
}

/** One for each folder. */
export async function listClients(
  store: NodeStore,
  options: Reporting,
): Promise<{ enforced?: boolean; clients: ListedClient[] }> {
  using started = await startOnNode(store, "list of clients", { ...options, dryRun: true });
  const { operation, operation: { cluster, signal } } = started;
  const tokens = await readNodeTokens(store);
  return await operation.repeat(async (view) => {
    const { authority } = await holdAuthority(operation, view, tokens);
    const entries = (await readIssuedClients(cluster.anyClient(), signal)).filter((each) =>
      !isRemoved(authority, each)
    );
    const tenants = await readTenants(cluster, authority);
    const clients: ListedClient[] = [
      ...entries.map((entry) => ({
        name: entry.name,
        grants: tenants.find(({ name }) => name === entry.name)?.grants,
        entry,
      })),
      ...tenants.filter(({ name }) => !entries.some((entry) => entry.name === name)),
    ];
    return {
      enforced: await isEnforced(view, cluster.longCall),
      clients: clients.sort((a, b) => a.name.localeCompare(b.name)),
    };
  });
}
