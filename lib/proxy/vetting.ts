import { isKineList, memberLabel } from "../core/member.ts";
import type { EtcdClient } from "../etcd/client.ts";
import { etcdSaid } from "../etcd/errors.ts";
import { listMembers, type MemberList } from "../etcd/membership.ts";
import { readThroughQuorum } from "../etcd/status.ts";
import { scope } from "../sys/time.ts";
import type { Backend } from "./backend.ts";
import type { Pool } from "./pool.ts";
import type { Roster } from "./roster.ts";

// How long known members get to contradict a surprising list.
const OBJECTION_MS = 1000;

export interface CurrentList extends MemberList {
  /** Its data is behind what the cluster had reached before we asked. */
  older: boolean;
}

/** A list that was asked for after a linearizable read is current. */
export async function currentList(client: EtcdClient, roster: Roster, signal: AbortSignal): Promise<CurrentList> {
  const reached = roster.revision;
  const header = await readThroughQuorum(client, { signal, lazyLogin: true }).catch((error) => {
    // The login came after a refused read, which had quorum.
    if (!etcdSaid(error, "authentication failed")) throw error;
    return undefined;
  });
  return { ...await listMembers(client, { signal }), older: header !== undefined && header.revision < reached };
}

/** Whether two members that both have quorum cannot be in one cluster. `later` was asked after `earlier` answered. */
function contradicts(earlier: MemberList, later: MemberList): boolean {
  const has = ({ members }: MemberList, { header }: MemberList): boolean =>
    members.some(({ id }) => id === header.memberId);
  return later.header.clusterId === earlier.header.clusterId && has(later, later) &&
    !(has(earlier, later) && has(later, earlier));
}

/**
 * Takes a member's current list as the truth, or says why it is a stranger's.
 * Equal cluster IDs are no proof: a wiped founder starts a new cluster with the old one's ID, and its own.
 */
export async function acceptList(
  list: CurrentList,
  from: Backend,
  { pool, roster, signal }: { pool: Pool; roster: Roster; signal: AbortSignal },
): Promise<string | undefined> {
  if (isKineList(list.members)) return undefined;
  const known = roster.members;
  const dropped = known.filter((old) => !list.members.some(({ id }) => id === old.id));
  const toAsk = roster.knows(list.header.memberId) ? dropped : known;
  const backends = pool.backends.filter((b) =>
    b !== from && toAsk.some(({ id, learner }) => id === b.memberId && !learner)
  );
  using wait = scope(signal, OBJECTION_MS);
  const objections = backends.map(async (backend) => {
    const other = await currentList(backend.client, roster, wait.signal);
    if (!roster.knows(other.header.memberId) || !contradicts(list, other)) throw new Error("no objection");
    return other.members.find(({ id }) => id === other.header.memberId);
  });
  const objector = await Promise.any(objections).catch(() => undefined);
  signal.throwIfAborted();
  if (objector) return `it has our cluster's ID, but ${memberLabel(objector)} has quorum and another member list`;
  // If the roster changed meanwhile, this list may be the older one; the next sync settles it.
  if (roster.members !== known || roster.clusterId !== list.header.clusterId) return undefined;
  if (list.older && dropped.length > 0) {
    roster.doubt();
    return `it has our cluster's ID, but other members and older data; ${
      roster.options.adoptAdvice(list.header.clusterId)
    }`;
  }
  roster.setMembers(list.members);
}
