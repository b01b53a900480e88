// What managed nodes store in etcd.
import type { Member } from "../../core/member.ts";
import { type Field, field, RecordFormat } from "../../core/record.ts";
import type { EtcdClient } from "../../etcd/client.ts";
import { readEntries } from "../../etcd/entries.ts";

export const AUTHORITY_KEY = "/quorate/v1/authority";
export const NODES_PREFIX = "/quorate/v1/nodes/";
export const FAILED_PROGRAM_KEY = "/quorate/v1/failed-program";

const { text, count, flag, id, optional, listOf } = field;
const texts = listOf(text);

/** A node's own entry in etcd. */
export interface NodeEntry {
  name: string;
  clusterId: string;
  /** Absent for a node with no etcd. */
  memberId?: string;
  peers: string[];
  /** Its peers are still those from before its reset. */
  stalePeers: boolean;
  /** The generation of the authority that it has put into effect. */
  generation: number;
  /** Says which of its peers serves another cluster. */
  rival?: string;
  /** Why its snapshots or its journal fail, and how its disk falls short of etcd's reserve. */
  backupProblem?: string;
  diskProblem?: string;
  /** Why it runs its own copy of etcd, and not the installed one. */
  heldBack?: string;
  /** Why it could not move from given files to the nodes' own CA. */
  keepsFiles?: string;
  /** The newest version of the authority that it can read. Absent for 1. */
  readsAuthority?: number;
  /** The ID of a token that `token rotate` has given it, and that is not the cluster's yet. */
  nextToken?: string;
  /** A change of the CA is not finished, and the old one still gets in. With "token", an old token opens that one. */
  changing?: "ca" | "token";
  /** `client enforce` has been run, or begun. */
  enforcing?: boolean;
  /** The rest is for `node list`, and absent from an earlier release's entry. */
  host?: string;
  quorateVersion?: string;
  /** On etcd's disk, within a tenth. */
  freeBytes?: number;
  /** Those that should be the same on each node. */
  settings?: string[];
}

export const NODE_ENTRY_FORMAT = new RecordFormat<NodeEntry>({
  subject: "a node's entry",
  version: 1,
  fields: {
    name: text,
    clusterId: id,
    memberId: optional(id),
    peers: texts,
    stalePeers: flag,
    generation: count,
    rival: optional(text),
    backupProblem: optional(text),
    diskProblem: optional(text),
    heldBack: optional(text),
    keepsFiles: optional(text),
    readsAuthority: optional(count),
    nextToken: optional(text),
    changing: optional(text) as Field<NodeEntry["changing"]>,
    enforcing: optional(flag),
    host: optional(text),
    quorateVersion: optional(text),
    freeBytes: optional(count),
    settings: optional(texts),
  },
});

/** Stops the nodes that wait to try the same program. */
export const FAILED_PROGRAM_FORMAT = new RecordFormat<{ sha256: string; node: string; why: string }>({
  subject: "the mark of a failed program",
  version: 1,
  fields: { sha256: text, node: text, why: text },
});

export function nodeEntryKey(name: string): string {
  return NODES_PREFIX + name;
}

/** A restore brings back another cluster's entries, and a removal or a new name leaves the old one behind. */
export async function readNodeEntries(
  client: EtcdClient,
  view: { clusterId?: string; members: Member[] },
  signal: AbortSignal,
): Promise<NodeEntry[]> {
  const isCurrent = ({ clusterId, memberId, name }: NodeEntry): boolean =>
    clusterId === view.clusterId &&
    (memberId === undefined || view.members.some((member) => member.id === memberId && member.name === name));
  return (await readEntries(client, NODES_PREFIX, NODE_ENTRY_FORMAT, signal)).filter(isCurrent);
}
