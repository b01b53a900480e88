// What a node keeps in etcd: the cluster's CA, and its own entry.
import type { Cluster } from "../../cluster/cluster.ts";
import { isKind, QuorateError } from "../../core/errors.ts";
import { UnreadableRecord } from "../../core/record.ts";
import { tokenIdOf } from "../../discovery/sources/node-token.ts";
import { range, txn } from "../../etcd/kv.ts";
import type { LocalNode } from "../local/local-node.ts";
import {
  AUTHORITY_VERSION,
  openAuthority,
  readStoredAuthority,
  replacesToken,
  sealAuthority,
  storeAuthority,
} from "../pki/authority.ts";
import { type Authority, type AuthorityAction, unfinishedChange } from "../rules/authority.ts";
import { whyKeepsFiles } from "../rules/given-files.ts";
import { transitions } from "../rules/state.ts";
import { settingsToAgree } from "../settings/agreement.ts";
import { AUTHORITY_KEY, NODE_ENTRY_FORMAT, type NodeEntry, nodeEntryKey } from "../state/entries.ts";

/** Reads the authority in etcd, and does what `syncAuthority` makes of it. */
export class AuthorityKeeper {
  #read: { sealed?: string; revision: number; authority?: Authority; token?: string } = { revision: 0 };

  constructor(readonly node: LocalNode, readonly cluster: Cluster) {}

  async read(signal: AbortSignal): Promise<{ authority?: Authority }> {
    const { sealed, revision } = await readStoredAuthority(this.cluster, signal);
    // Opening it is slow on purpose.
    const { token } = this.node;
    const authority = sealed === this.#read.sealed && token === this.#read.token
      ? this.#read.authority
      : this.#open(sealed);
    this.#read = { sealed, revision, authority, token };
    return { authority };
  }

  /** It writes only over what it has read. */
  async perform({ do: verb, authority }: AuthorityAction, signal: AbortSignal): Promise<void> {
    if (verb === "adopt") return await this.node.adopt(authority);
    const sealed = sealAuthority(authority, this.node.token);
    await storeAuthority(this.cluster, { sealed, revision: this.#read.revision }, signal);
  }

  /** Nothing for a damaged one, which would spoil every backup, and so is written over. */
  #open(sealed: string | undefined): Authority | undefined {
    try {
      return sealed === undefined ? undefined : openAuthority(sealed, this.node.token, "etcd", this.node.nextToken);
    } catch (error) {
      if (replacesToken(sealed!, this.node.token)) {
        throw new QuorateError("denied", 'the cluster has a new token; give it to "quorate token rotate" on this node');
      }
      if (!isKind(error, "usage", "denied") || (error instanceof UnreadableRecord && error.newer)) throw error;
      this.node.log.warn(`the sealed CA in ${AUTHORITY_KEY} is damaged, so this node puts its own copy back`);
    }
  }
}

export async function publishEntry(
  node: LocalNode,
  cluster: Cluster,
  facts: Pick<NodeEntry, "memberId" | "rival" | "backupProblem" | "diskProblem" | "freeBytes" | "heldBack">,
  signal: AbortSignal,
): Promise<void> {
  const { settings, settings: { name, peers, given }, state: { reset, publishedName } } = node;
  const { clusterId, generation } = node.authority!;
  const stalePeers = String(reset?.peers) === String(peers);
  const value = NODE_ENTRY_FORMAT.encode({
    ...{ name, clusterId, peers, stalePeers, generation, ...facts },
    keepsFiles: given && facts.memberId && whyKeepsFiles(given, settings.etcdArgs),
    readsAuthority: AUTHORITY_VERSION,
    nextToken: node.nextToken && tokenIdOf(node.nextToken),
    changing: unfinishedChange(node.authority!),
    enforcing: node.authority!.jwtKey !== undefined || undefined,
    host: Deno.hostname(),
    quorateVersion: settings.proxy.version,
    settings: facts.memberId ? settingsToAgree(settings) : undefined,
  });
  const client = cluster.anyClient();
  const read = async (key: string): Promise<string> =>
    (await range(client, { key }, { signal })).kvs[0]?.value.toString() ?? "";
  const key = nodeEntryKey(name);
  if (await read(key) !== value) await txn(client, { then: [{ put: { key, value } }] }, { signal });
  if (publishedName === name) return;
  // Another node may have taken the old name since.
  const old = publishedName === undefined
    ? undefined
    : NODE_ENTRY_FORMAT.tryDecode(await read(nodeEntryKey(publishedName)));
  if (old && old.memberId === facts.memberId) {
    await txn(client, { then: [{ delete: { key: nodeEntryKey(old.name) } }] }, { signal });
  }
  await node.writer.apply(transitions.recordPublishedName(name));
}
