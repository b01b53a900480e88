// What the proxy knows of one address, and the rule that refuses a foreign cluster.
import type { Member } from "../../core/member.ts";

/**
 * - unknown: it has not said who it is on the present connection.
 * - named: it has named our cluster and a member that we know. That needs no quorum, and is enough to take clients.
 * - vetted: it has also answered through a quorum, with a member list that nobody contradicts.
 * - stranger: it was refused, and only a full vetting lets it back in.
 */
export type AddressTrust = "unknown" | "named" | "vetted" | "stranger";

export interface AddressState {
  trust: AddressTrust;
  /** The member of our cluster that last answered there. */
  memberId?: string;
  /** Another address that is the same member with other data. It is kept, or the first one's death would let this in. */
  twinOf?: string;
}

/** The cluster that the proxy serves. The list is empty until a member has given one. */
export interface OurCluster {
  clusterId?: string;
  members: Pick<Member, "id">[];
  /** Another cluster with this ID has been turned away. That is remembered across a restart. */
  doubted?: boolean;
}

export type AddressEvent =
  /** It has said who it is. `claimed`: another address is taking clients as that member. */
  | { type: "introduced"; clusterId: string; memberId: string; list?: Pick<Member, "id">[]; claimed?: boolean }
  /** It has given a list through a quorum. `objector` is a known member with a quorum and a list that contradicts it. */
  | { type: "listed"; list: Pick<Member, "id">[]; olderData?: boolean; objector?: string }
  /** It has another raft log than the vetted address `of`, which is the same member. */
  | { type: "twin"; of: string }
  | { type: "passed" | "own-address" }
  /** It answers a probe that is not etcd's, so there is no cluster to name. */
  | { type: "reached" }
  /** Our connection broke, so another process may hold the port. */
  | { type: "disconnected" }
  /** It is down, a learner, or no longer wanted. */
  | { type: "gone" };

export interface Refusal {
  why: string;
  /** The cluster that `adopt` would have to name for it to be served. */
  adoptable?: string;
}

export const UNKNOWN_ADDRESS: AddressState = { trust: "unknown" };

export function nextAddressState(
  state: AddressState,
  event: AddressEvent,
  ours: OurCluster,
): { state: AddressState; refusal?: Refusal } {
  const become = (trust: AddressTrust, change: Partial<AddressState> = {}) => ({
    state: { ...state, ...change, trust },
  });
  const refuse = (why: string, adoptable?: string, change?: Partial<AddressState>) => (
    { ...become("stranger", change), refusal: { why, adoptable } }
  );
  const twin = (of: string) =>
    refuse(`it answers as the same member as ${of}, but has other data`, ours.clusterId, { twinOf: of });
  const dropsMembers = (list: Pick<Member, "id">[]): boolean =>
    ours.members.some((known) => !list.some(({ id }) => id === known.id));
  const isListed = (memberId?: string): boolean =>
    ours.members.length === 0 || ours.members.some(({ id }) => id === memberId);

  switch (event.type) {
    case "introduced": {
      const { clusterId, memberId, list, claimed } = event;
      if (clusterId !== ours.clusterId) {
        return refuse(`it belongs to cluster ${clusterId}, not ${ours.clusterId}`, clusterId);
      }
      if (state.twinOf && memberId === state.memberId) return twin(state.twinOf);
      const unsurprising = isListed(memberId) && !claimed && !ours.doubted && !(list && dropsMembers(list));
      const trust = state.trust === "stranger"
        ? "stranger"
        : unsurprising || state.trust === "named"
        ? "named"
        : "unknown";
      return become(trust, { memberId, twinOf: undefined });
    }
    case "listed":
      if (event.objector) {
        return refuse(`it has our cluster's ID, but ${event.objector} has quorum and another member list`);
      }
      // A wiped founder starts a new cluster with the old one's ID.
      if (event.olderData && ours.doubted && !dropsMembers(event.list)) {
        return refuse("it has our cluster's ID, but older data", ours.clusterId);
      }
      return event.olderData && dropsMembers(event.list)
        ? refuse("it has our cluster's ID, but other members and older data", ours.clusterId)
        : { state };
    case "twin":
      return twin(event.of);
    case "passed":
      return isListed(state.memberId) ? become("vetted") : refuse(`member ${state.memberId} is not in the member list`);
    case "own-address":
      return refuse("it is this proxy's own address");
    case "reached":
      return become("named");
    case "disconnected":
      return become(state.trust === "stranger" ? "stranger" : "unknown");
    case "gone":
      return become("unknown");
  }
}
