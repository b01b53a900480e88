// `node list`.
import { CATALOG_PREFIX, readCatalog } from "../../backup/save/catalog.ts";
import type { Cluster } from "../../cluster/cluster.ts";
import { type MemberView, refuseKine } from "../../cluster/view.ts";
import { listProxies } from "../../coordination/registry.ts";
import { type Disagreement, findDisagreements } from "../settings/agreement.ts";
import { type NodeEntry, readNodeEntries } from "../state/entries.ts";

export interface ListedNode {
  name: string;
  role: "etcd" | "proxy";
  state: "serving" | "joining" | "etcd down" | "node down" | "down" | "not managed";
  member?: MemberView;
  entry?: NodeEntry;
  newestBackupMs?: number;
  /** The flags in which it differs from most nodes. */
  differs: string[];
}

/** `runs`: its proxy is registered, which only a living node's stays. */
function stateOf(member: MemberView | undefined, runs: boolean): ListedNode["state"] {
  if (member?.learner) return runs ? "joining" : "down";
  if (member && !member.up) return runs ? "etcd down" : "down";
  return runs ? "serving" : member ? "node down" : "down";
}

/** It asks etcd alone, so it needs neither the token nor the supervisors. */
export async function listNodes(cluster: Cluster): Promise<{ nodes: ListedNode[]; disagreements: Disagreement[] }> {
  const [view, { signal }] = [await cluster.open(), cluster];
  refuseKine(view, "list of nodes");
  const [entries, proxies, catalog] = await cluster.call((client) =>
    Promise.all([
      readNodeEntries(client, view, signal),
      listProxies(client, { signal }),
      readCatalog(client, CATALOG_PREFIX, signal),
    ])
  );
  const disagreements = findDisagreements(entries);
  const isOdd = (name: string, { values: [most, next] }: Disagreement): boolean =>
    !most.nodes.includes(name) || most.nodes.length === next.nodes.length;
  const managed = entries.map((entry): ListedNode => {
    const { name, host = name, memberId, settings } = entry;
    const member = view.members.find(({ id }) => id === memberId);
    const times = catalog.flatMap(({ record }) => record?.node === name ? Date.parse(record.createdAt) : []);
    return {
      name,
      role: member ? "etcd" : "proxy",
      state: stateOf(member, proxies.some((proxy) => proxy.host.toLowerCase() === host.toLowerCase())),
      member,
      entry,
      newestBackupMs: times.sort((a, b) => a - b).at(-1),
      differs: disagreements.filter((each) => settings && isOdd(name, each)).map(({ flag }) => flag),
    };
  });
  const others = view.members.filter((member) => !managed.some((node) => node.member === member))
    .map((member): ListedNode => ({ name: member.name, role: "etcd", state: "not managed", member, differs: [] }));
  return { nodes: [...managed, ...others].sort((a, b) => a.name < b.name ? -1 : 1), disagreements };
}
