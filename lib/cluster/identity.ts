// Equal cluster IDs prove nothing: etcd derives them from the founders' URLs, so a wiped founder, a member started with
// --force-new-cluster and every restore with etcdutl's defaults all have another cluster's ID.
import type { Member } from "../core/member.ts";

/** The member list that one member gave through its quorum. */
export interface Testimony {
  header: { clusterId: string; memberId: string };
  members: Member[];
}

function entryOf(witness: Testimony, list: Testimony): Member | undefined {
  return list.members.find(({ id }) => id === witness.header.memberId);
}

/** Whether two members that both have quorum under one cluster ID cannot be in one cluster. */
export function contradicts(a: Testimony, b: Testimony): boolean {
  if (a.header.clusterId !== b.header.clusterId) return false;
  if (a.header.memberId !== b.header.memberId) return !entryOf(a, b) || !entryOf(b, a);
  const [first, second] = [entryOf(a, a), entryOf(b, b)];
  const describe = ({ name, peerUrls, clientUrls }: Member): string => JSON.stringify([name, peerUrls, clientUrls]);
  return a.header.clusterId !== "0" && !!first && !!second && describe(first) !== describe(second);
}

/**
 * Judges three marks, made in turn in the raft logs behind two addresses: the first, the second, and the first again.
 * In one log they rise. There is no verdict if the first address's own log stands still.
 */
export function logsDiffer(first: number, second: number, firstAgain: number): boolean | undefined {
  return firstAgain > first ? !(first < second && second < firstAgain) : undefined;
}
