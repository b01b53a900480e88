// What managed nodes store and tell each other. Their status is in lib/discovery/presets/node.ts.
import type { Member } from "../../core/member.ts";
import { field, RecordFormat } from "../../core/record.ts";
import type { EtcdClient } from "../../etcd/client.ts";
import { prefixRange, range } from "../../etcd/kv.ts";

export const AUTHORITY_KEY = "/quorate/v1/authority";
export const NODES_PREFIX = "/quorate/v1/nodes/";
export const CLIENTS_PREFIX = "/quorate/v1/clients/";
export const FAILED_PROGRAM_KEY = "/quorate/v1/failed-program";

const { text, count, flag, id, optional, listOf, object } = field;
const texts = listOf(text);
const members = listOf(
  object<Member>({ id, name: text, peerUrls: texts, clientUrls: texts, learner: flag, started: flag }),
);

export const SETTINGS_FORMAT = new RecordFormat<{ flags: string[] }>({
  subject: "the node's settings.json",
  version: 1,
  fields: { flags: texts },
});

/** What a node must not forget, even when its data has been moved aside. */
export interface Memory {
  /** It has founded or joined a cluster, or begun to. */
  been: boolean;
  /** The cluster token of a founding that is not finished. */
  founding?: string;
  /** The data is of a learner that has not been seen as a voter. */
  joining?: boolean;
  /** The last list that came through a quorum. */
  members: Member[];
  /** The etcd that last served the data. */
  etcdVersion?: string;
  /** A program that `node restart` has started, until it has served, or the old one has after its `failure`. */
  trial?: { program: string; requestId: string; patienceMs: number; failure?: string };
  /** What the last `node reset` was asked, and the peers of that day. */
  reset?: { request: string; peers: string[] };
}

export const MEMORY_FORMAT = new RecordFormat<Memory>({
  subject: "the node's memory.json",
  version: 1,
  fields: {
    been: flag,
    founding: optional(text),
    joining: optional(flag),
    members,
    etcdVersion: optional(text),
    trial: optional(object({ program: text, requestId: text, patienceMs: count, failure: optional(text) })),
    reset: optional(object({ request: text, peers: texts })),
  },
});

/** A file whose presence is the message. */
export const ORDER_FORMAT = new RecordFormat<object>({ subject: "an order", version: 1, fields: {} });

/** From a command to the running node, which carries it out even if the command is killed. */
export interface NodeRequest {
  id: string;
  /** The new settings, on which the whole node starts again. */
  flags?: string[];
  /** Without `flags`: restart etcd alone, on this program. */
  program?: string;
  allowOutage: boolean;
  force: boolean;
  /** How long that program gets to serve. */
  patienceMs: number;
}

export const REQUEST_FORMAT = new RecordFormat<NodeRequest>({
  subject: "the node's request.json",
  version: 1,
  fields: {
    id: text,
    flags: optional(texts),
    program: optional(text),
    allowOutage: flag,
    force: flag,
    patienceMs: count,
  },
});

/** `kind` is that of the error, if it failed. */
export const ANSWER_FORMAT = new RecordFormat<{ id: string; kind?: string; message: string }>({
  subject: "the node's answer.json",
  version: 1,
  fields: { id: text, kind: optional(text), message: text },
});

/** What a supervisor tells another node. */
export interface Hello {
  name: string;
  peers: string[];
  been: boolean;
  state: string;
  timeMs: number;
  /** Sealed. Absent until the founding is finished. */
  authority?: string;
  /** Client URLs, as last known. */
  endpoints: string[];
}

export const HELLO_FORMAT = new RecordFormat<Hello>({
  subject: "the supervisor's answer",
  version: 1,
  fields: {
    name: text,
    peers: texts,
    been: flag,
    state: text,
    timeMs: count,
    authority: optional(text),
    endpoints: texts,
  },
});

export const LOG_POSITION_FORMAT = new RecordFormat<
  { clusterId?: string; memberId?: string; term: number; index: number }
>({
  subject: "the supervisor's answer",
  version: 1,
  fields: { clusterId: optional(id), memberId: optional(id), term: count, index: count },
});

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
  },
});

/** One folder that `cert issue` has written. CAs go by their SHA-256. */
export interface IssuedClient {
  name: string;
  node: string;
  folder: string;
  untilMs: number;
  issuer: string;
  trusts: string[];
  /** Those of `cert issue` that the next run needs too. */
  flags: string[];
}

export const CLIENT_FORMAT = new RecordFormat<IssuedClient>({
  subject: "a client's entry",
  version: 1,
  fields: {
    name: text,
    node: text,
    folder: text,
    untilMs: count,
    issuer: text,
    trusts: texts,
    flags: field.orElse(texts, []),
  },
});

/** Stops the nodes that wait to try the same program. */
export const FAILED_PROGRAM_FORMAT = new RecordFormat<{ sha256: string; node: string; why: string }>({
  subject: "the mark of a failed program",
  version: 1,
  fields: { sha256: text, node: text, why: text },
});

/** Those that this release can read. */
export async function readEntries<T>(
  client: EtcdClient,
  prefix: string,
  format: RecordFormat<T>,
  signal: AbortSignal,
): Promise<T[]> {
  return (await range(client, prefixRange(prefix), { signal })).kvs.flatMap(({ value }) =>
    format.tryDecode(value) ?? []
  );
}

/** A restore brings back another cluster's entries, and a removal leaves its member's behind. */
export async function readNodeEntries(
  client: EtcdClient,
  view: { clusterId?: string; members: Member[] },
  signal: AbortSignal,
): Promise<NodeEntry[]> {
  return (await readEntries(client, NODES_PREFIX, NODE_ENTRY_FORMAT, signal)).filter(({ clusterId, memberId }) =>
    clusterId === view.clusterId && (memberId === undefined || view.members.some(({ id }) => id === memberId))
  );
}
