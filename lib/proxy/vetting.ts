import { isKineList, type Member } from "../core/member.ts";
import type { EtcdClient } from "../etcd/client.ts";
import { listMembers, type MemberList } from "../etcd/membership.ts";
import { readThroughQuorum } from "../etcd/status.ts";
import { scope } from "../sys/time.ts";
import type { Backend } from "./backend.ts";
import type { Pool } from "./pool.ts";
import type { Roster } from "./roster.ts";

// How long known members get to contradict a surprising list.
const OBJECTION_MS = 1000;

/** A list that was asked for after a linearizable read is current. */
export async function currentList(client: EtcdClient, signal: AbortSignal): Promise<MemberList> {
  await readThroughQuorum(client, { signal });
  return await listMembers(client, { signal });
}

/** Whether two members that both have quorum cannot be in one cluster. `later` was asked after `earlier` answered. */
export function contradicts(earlier: MemberList, later: MemberList): boolean {
  const has = ({ members }: MemberList, { header }: MemberList): boolean =>
    members.some(({ id }) => id === header.memberId);
  return later.header.clusterId === earlier.header.clusterId && has(later, later) &&
    !(has(earlier, later) && has(later, earlier));
}

/**
 * Takes a member's current list as the truth, unless a known member contradicts it. Then it returns that member.
 * Equal cluster IDs are no proof: a wiped founder starts a new cluster with the old one's ID, and its own.
 */
export async function acceptList(
  list: MemberList,
  from: Backend,
  { pool, roster, signal }: { pool: Pool; roster: Roster; signal: AbortSignal },
): Promise<Member | undefined> {
  if (isKineList(list.members)) return undefined;
  const known = roster.members;
  const dropped = known.filter((old) => !list.members.some(({ id }) => id === old.id));
  const toAsk = roster.knows(list.header.memberId) ? dropped : known;
  const backends = pool.backends.filter((b) =>
    b !== from && toAsk.some(({ id, learner }) => id === b.memberId && !learner)
  );
  using wait = scope(signal, OBJECTION_MS);
  const objections = backends.map(async (backend) => {
    const other = await currentList(backend.client, wait.signal);
    if (!roster.knows(other.header.memberId) || !contradicts(list, other)) throw new Error("no objection");
    return other.members.find(({ id }) => id === other.header.memberId);
  });
  const objector = await Promise.any(objections).catch(() => undefined);
  signal.throwIfAborted();
  // If the roster changed meanwhile, this list may be the older one; the next sync settles it.
  if (!objector && roster.members === known && roster.clusterId === list.header.clusterId) {
    roster.setMembers(list.members);
  }
  return objector;
}
