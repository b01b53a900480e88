// What a node does, every two seconds, while its etcd runs.
import { hostIn, shareUrl } from "../../core/endpoint.ts";
import { type Member, memberLabel } from "../../core/member.ts";
import {
  type Authority,
  type AuthorityAction,
  caDigest,
  newerAuthority,
  showsGivenFiles,
  syncAuthority,
  trustOf,
} from "./authority.ts";
import { describeSkew, namesMajority, type Neighbour } from "./start.ts";
import { type SavedState, type Transition, transitions } from "./state.ts";

export interface RoundFacts {
  state: SavedState;
  peers: string[];
  peerUrl: string;
  /** Absent until etcd has written its log. */
  memberId?: string;
  authority: Authority;
  /** The running etcd's version, and the CAs that it read as it started. */
  etcd: { version: string; trusts: string[] };
  /** By this machine's clock, the CA that etcd has read is not valid, so it refuses every new connection. */
  refusesOwnCa?: boolean;
  /** From a quorum that has passed the identity checks. Otherwise `noQuorum` says what is in the way. */
  members?: (Member & { up: boolean; problem?: string })[];
  noQuorum?: string;
  /** The authority in etcd, if that could be read. It has none where the value is missing or damaged. */
  stored?: { authority?: Authority };
  /** The peers, in the rounds in which they are asked. */
  others: Neighbour[];
  /** What is due once after each start of etcd has been done. */
  settled: boolean;
}

export type RoundAction =
  | AuthorityAction
  | { do: "save"; transition: Transition }
  | {
    do: "promote" | "update-peer-url" | "publish" | "settle" | "clear-learners" | "clear-removed" | "take-turn-for-ca";
  };

export interface RoundPlan {
  actions: RoundAction[];
  /** What follows once the actions are done: the next round at once, the next in its time, or etcd's stop. */
  then: "again" | "rest" | "stop";
  /** A member that is up and has settled serves, even if its upkeep fails. */
  status?: { state: "waiting" | "serving"; why: string };
}

const save = (transition: Transition): RoundAction => ({ do: "save", transition });
const wait = (why: string, actions: RoundAction[] = []): RoundPlan => (
  { actions, then: "rest", status: { state: "waiting", why } }
);
const stop = (why: string, actions: RoundAction[] = []): RoundPlan => ({
  ...wait(`for etcd to stop, ${why}`, actions),
  then: "stop",
});

export function decideRound(facts: RoundFacts): RoundPlan {
  const { members, memberId, state: { phase } } = facts;
  if (facts.state.unfit) return stop(`since ${facts.state.unfit.why}`);
  // If the fault is this machine's clock, a restart cures nothing, and its member may still be a part of the quorum.
  if (facts.refusesOwnCa && !isClockOdd(facts.others)) return stop("since its CA is not valid by this machine's clock");
  if (!members) return withoutQuorum(facts);
  if (memberId === undefined) return wait("for etcd to start, and to find a quorum");
  const member = members.find(({ id }) => id === memberId);
  if (!member) return stop("since its member has been removed from the cluster");
  if (member.learner) return { actions: [{ do: "promote" }], then: "again" };
  const promoted = phase.name === "joining" ? [save(transitions.becomeMember)] : [];
  if (!member.up) return wait(`for its own member: ${member.problem}`, promoted);
  const resident = members.find((other) => other !== member && shareUrl(other.peerUrls, [facts.peerUrl]));
  // Its etcd runs on, since it may be a part of the quorum.
  if (resident) {
    return wait(`for its own address, ${member.peerUrls}, since this one belongs to ${memberLabel(resident)}`);
  }
  const moved: RoundAction[] = shareUrl(member.peerUrls, [facts.peerUrl]) ? [] : [{ do: "update-peer-url" }];
  if (phase.name === "founding") return finishFounding(facts, moved);
  const settle: RoundAction[] = [...moved, save(transitions.recordVersion(facts.etcd.version)), { do: "settle" }];
  return asVoter(facts, member, facts.settled ? promoted : [...promoted, ...settle]);
}

/** Most of the peers that answer have another time. */
function isClockOdd(others: Neighbour[]): boolean {
  const answering = others.filter(({ said }) => said);
  return 2 * answering.filter((other) => describeSkew([other])).length > answering.length;
}

/** A member that is part of a quorum is never stopped for what its peers say. */
function withoutQuorum({ authority: own, others, etcd, state, noQuorum }: RoundFacts): RoundPlan {
  const heard = others.flatMap(({ said }) => said?.authority ?? []);
  const waiting = noQuorum ?? "for etcd to start, and to find a quorum";
  const newer = state.phase.name === "founding" ? undefined : newerAuthority(own, heard);
  if (!newer) return wait(waiting);
  const adopt: RoundAction[] = [{ do: "adopt", authority: newer }];
  if (newer.clusterId !== own.clusterId) return stop("since its cluster was reset into another", adopt);
  if (!showsGivenFiles(newer) && !etcd.trusts.includes(caDigest(newer.ca.cert))) {
    return stop("since its peers use a newer CA", adopt);
  }
  // Any other change of the CAs waits for its turn, since this member may be what brings the quorum back.
  return wait(waiting, adopt);
}

/** Peers learn the CA only once etcd holds it. Until then the data may yet be thrown away, so no client is let in. */
function finishFounding({ authority, stored }: RoundFacts, first: RoundAction[]): RoundPlan {
  if (!stored) return wait("for etcd to answer a read", first);
  const sync = syncAuthority(authority, stored.authority, false);
  const finish: RoundAction[] = [{ do: "publish" }, save(transitions.becomeMember)];
  return { actions: [...first, ...sync.length > 0 ? sync : finish], then: "again" };
}

function asVoter(facts: RoundFacts, member: Member, first: RoundAction[]): RoundPlan {
  const { authority, stored, members = [], peers, etcd } = facts;
  const voters = members.filter(({ learner }) => !learner).flatMap(({ peerUrls }) => hostIn(peerUrls[0] ?? "") ?? []);
  const sync = stored ? syncAuthority(authority, stored.authority, namesMajority(voters, peers)) : [];
  const status: RoundPlan["status"] = authority.opened
    ? { state: "serving", why: `as ${memberLabel(member)} of cluster ${authority.clusterId}` }
    : { state: "waiting", why: "for a majority of --peers to join, before it serves clients" };
  if (sync.length > 0) {
    return { actions: [...first, ...sync], then: "again", status: authority.opened ? status : undefined };
  }
  if (String(trustOf(authority)) !== String(etcd.trusts)) {
    return { actions: [...first, { do: "take-turn-for-ca" }], then: "stop", status };
  }
  const removed: RoundAction[] = authority.removed ? [{ do: "clear-removed" }] : [];
  return { actions: [...first, { do: "publish" }, { do: "clear-learners" }, ...removed], then: "rest", status };
}
