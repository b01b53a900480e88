import { contradicts } from "../../cluster/identity.ts";
import { proveApart } from "../../cluster/look.ts";
import { isKineList, memberLabel } from "../../core/member.ts";
import type { EtcdClient } from "../../etcd/client.ts";
import { etcdSaid } from "../../etcd/errors.ts";
import { listMembers, type MemberList } from "../../etcd/membership.ts";
import { readThroughQuorum } from "../../etcd/status.ts";
import { scope } from "../../sys/time.ts";
import type { Backend } from "../pool/backend.ts";
import type { Pool } from "../pool/pool.ts";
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

/** Takes a member's current list as the truth, or says why it is a stranger's. */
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
    const { memberId } = other.header;
    const own = other.members.find(({ id }) => id === memberId);
    const objects = own && roster.knows(memberId) && memberId !== list.header.memberId && contradicts(list, other);
    if (!objects) throw new Error("no objection");
    return memberLabel(own);
  });
  const objector = await Promise.any(objections).catch(() => undefined);
  signal.throwIfAborted();
  // If the roster changed meanwhile, this list may be the older one; the next sync settles it.
  if (!objector && (roster.members !== known || roster.clusterId !== list.header.clusterId)) return undefined;
  const refusal = roster.judge(from, { type: "listed", list: list.members, olderData: list.older, objector });
  if (refusal) return refusal;
  roster.setMembers(list.members);
}

/** Makes an address prove that it has the same log as a vetted one that is the same member. */
export async function refuseTwin(
  backend: Backend,
  vetted: Backend,
  list: MemberList | undefined,
  { roster, signal }: { roster: Roster; signal: AbortSignal },
): Promise<string | undefined> {
  using wait = scope(signal, 2 * OBJECTION_MS);
  const apart = await proveApart(vetted.client, backend.client, signal) ??
    (list && await currentList(vetted.client, roster, wait.signal).then(
      (other) => other.header.memberId === list.header.memberId && contradicts(list, other),
      () => false,
    ));
  return apart ? roster.judge(backend, { type: "twin", of: vetted.endpoint.url }) : undefined;
}
