// What every node does in each round once it has a cluster, with or without a member of its own.
import type { Cluster } from "../../cluster/cluster.ts";
import type { ListedView } from "../../cluster/view.ts";
import { hostIn } from "../../core/endpoint.ts";
import { isKind } from "../../core/errors.ts";
import { UnreadableRecord } from "../../core/record.ts";
import { plainMember } from "../../core/member.ts";
import { namesMajority } from "../member/start-rule.ts";
import { range, txn } from "../../etcd/kv.ts";
import type { LocalNode } from "../state/local-node.ts";
import { type Authority, openAuthority, readStoredAuthority, sealAuthority, storeAuthority } from "../pki/authority.ts";
import { AUTHORITY_KEY, NODE_ENTRY_FORMAT, type NodeEntry, NODES_PREFIX } from "../state/records.ts";

export const ROUND_MS = 2000;
export const BUSY_ROUND_MS = 200;

export async function rememberMembers(node: LocalNode, { members, kine }: ListedView): Promise<void> {
  const sorted = kine ? [] : members.map(plainMember).sort((a, b) => a.id < b.id ? -1 : 1);
  if (JSON.stringify(sorted) !== JSON.stringify(node.memory.members)) await node.remember({ members: sorted });
}

/** Keeps the node's authority and the one in etcd in step. */
export class AuthorityKeeper {
  #read?: { sealed: string; authority?: Authority };

  constructor(readonly node: LocalNode, readonly cluster: Cluster) {}

  /** etcd lacks it after a founding, and has the old cluster's after a reset. */
  async sync(view: ListedView, signal: AbortSignal): Promise<void> {
    const { node, cluster } = this;
    const { sealed, revision } = await readStoredAuthority(cluster, signal);
    if (sealed !== undefined && sealed !== this.#read?.sealed) {
      this.#read = { sealed, authority: this.#open(sealed) };
    }
    const stored = sealed === undefined ? undefined : this.#read!.authority;
    const own = node.authority!;
    const current = stored?.clusterId === own.clusterId && stored.generation >= own.generation ? stored : undefined;
    const voters = view.members.filter(({ learner }) => !learner).map(({ peerUrls }) => hostIn(peerUrls[0] ?? ""));
    // The data of an unfinished founding may yet be thrown away, so no client may write to it.
    const opens = node.settings.role === "etcd" && node.memory.founding === undefined &&
      namesMajority(voters.flatMap((host) => host ?? []), node.settings.peers);
    const wanted = !current
      ? own
      : opens && !current.opened && { ...current, opened: true, generation: current.generation + 1 };
    if (wanted) await storeAuthority(cluster, { sealed: sealAuthority(wanted, node.token), revision }, signal);
    // It reads the opening back at once, or the node would say for a round that it waits for peers that are there.
    if (wanted && current) await this.sync(view, signal);
    else if (current && current.generation > own.generation) await node.adopt(current);
  }

  /** Nothing for a damaged one, which would spoil every backup, and so is written over. */
  #open(sealed: string): Authority | undefined {
    try {
      return openAuthority(sealed, this.node.token, "etcd");
    } catch (error) {
      if (!isKind(error, "usage", "denied") || (error instanceof UnreadableRecord && error.newer)) throw error;
      this.node.log.warn(`the sealed CA in ${AUTHORITY_KEY} is damaged, so this node puts its own copy back`);
    }
  }
}

export function nodeEntryKey(name: string): string {
  return NODES_PREFIX + name;
}

export async function publishEntry(
  node: LocalNode,
  cluster: Cluster,
  facts: Pick<NodeEntry, "memberId" | "generation" | "rival" | "backupProblem" | "diskProblem">,
  signal: AbortSignal,
): Promise<void> {
  const { name, peers } = node.settings;
  const stalePeers = String(node.memory.reset?.peers) === String(peers);
  const value = NODE_ENTRY_FORMAT.encode({ name, clusterId: node.authority!.clusterId, peers, stalePeers, ...facts });
  const [key, client] = [nodeEntryKey(name), cluster.anyClient()];
  if ((await range(client, { key }, { signal })).kvs[0]?.value.toString() === value) return;
  await txn(client, { then: [{ put: { key, value } }] }, { signal });
}
