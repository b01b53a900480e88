// What a node does when its etcd is not running. No flag says "found": the facts decide.
import { hostIn, shareUrl } from "../../core/endpoint.ts";
import { type Member, memberLabel } from "../../core/member.ts";
import { majority } from "../../core/quorum.ts";
import { formatDuration } from "../../core/units.ts";
import { type Authority, livingAuthorities } from "./authority.ts";
import { describeLackOfRoom, describeRecentHealing } from "./damage.ts";
import { NEEDS_GIVEN_FILES, NEEDS_NO_FILES } from "./given-files.ts";
import { hasEverJoined, type SavedState } from "./state.ts";

export const MAX_CLOCK_SKEW_MS = 300_000;

export interface Neighbour {
  address: string;
  /** Absent if it did not answer. `aheadMs` compares its clock with ours. */
  said?: {
    name: string;
    peers: string[];
    hasEverJoined: boolean;
    aheadMs: number;
    state: string;
    authority?: Authority;
  };
  problem?: string;
}

export type ListedMember = Member & { answers: boolean; version?: string };

/** A cluster that has just answered through a quorum. */
export interface Answering {
  clusterId: string;
  members: ListedMember[];
  /** Of the largest member. */
  databaseBytes: number;
  /** The `--peers` of its members' nodes, where they count. */
  lists: { name: string; peers: string[] }[];
}

export interface StartFacts {
  name: string;
  address: string;
  peerUrl: string;
  peers: string[];
  /** Absent for a node that signs its own certificates. */
  given?: { insecure: boolean };
  /** Absent for an empty disk. The IDs are absent if its log does not tell them. */
  data?: { clusterId?: string; memberId?: string };
  /** Says which disk, if the one for the data is not there. */
  absentDisk?: string;
  /** On that disk. */
  freeBytes: number;
  /** How etcd has just failed on the data, again and again. */
  damage?: string;
  nowMs: number;
  state: SavedState;
  authority?: Authority;
  clusters: Answering[];
  /** For a cluster with no quorum: the list of a member that answers, or else the one that the node remembers. */
  lastList: ListedMember[];
  others: Neighbour[];
  /** Why a cluster that is known gives no quorum, where that is more than a missing majority. */
  trouble?: string;
}

export type StartStep =
  & { why: string }
  & (
    | { step: "start" | "found" | "set-aside" | "heal" | "wait" | "stay-out" | "stay-out-as-copy" | "refuse" }
    | { step: "join"; clusterId: string }
    | { step: "replace"; clusterId: string; member: Member }
  );

export const SPLIT_REMEDY = 'stop the side whose data you give up, and then run "quorate node up --rejoin" there';
const NEVER_INSECURE = "a node with --insecure-http founds no cluster; leave that out, and the nodes make certificates";
const REJOIN = 'to move its data aside and join afresh, run "quorate node up --rejoin"';

/** The CA of an unfinished founding is told to nobody, and counts for nothing. */
export function authorityToShare({ state, authority }: Pick<StartFacts, "state" | "authority">): Authority | undefined {
  const { phase } = state;
  return (phase.name === "left" ? phase.before : phase).name === "founding" ? undefined : authority;
}

export function knownAuthorities(facts: Pick<StartFacts, "state" | "authority" | "others">): Authority[] {
  return [authorityToShare(facts), ...facts.others.map(({ said }) => said?.authority)]
    .filter((authority) => authority !== undefined);
}

export function decideStart(facts: StartFacts): StartStep {
  const { phase } = facts.state;
  if (phase.name === "left") {
    return { step: "stay-out", why: 'this node has left its cluster; "quorate node up" joins again' };
  }
  if (facts.absentDisk) return { step: "wait", why: `for etcd's disk: ${facts.absentDisk}` };
  const mismatch = describeOtherCertificates(facts);
  if (mismatch) return { step: "refuse", why: mismatch };
  const superseded = supersededClusters(facts);
  const clusters = facts.clusters.filter(({ clusterId }) => !superseded.includes(clusterId));
  const founding = phase.name === "founding";
  // Nobody else has seen the CA of an unfinished founding, so its data holds nothing.
  if (founding && clusters.length === 0) return { step: "found", why: "its founding was interrupted" };
  if (facts.data && !founding) return withData(facts, facts.data, clusters, superseded);
  if (clusters.length > 1) {
    const ids = clusters.map(({ clusterId }) => clusterId).join(" and ");
    return { step: "wait", why: `the clusters ${ids} both answer; stop the one whose data you give up` };
  }
  const skewed = describeSkew(facts.others);
  if (skewed) return { step: "wait", why: skewed };
  const step = clusters.length === 1 ? intoCluster(facts, clusters[0]) : withoutCluster(facts);
  return step.step === "found" && facts.given?.insecure ? { step: "refuse", why: NEVER_INSECURE } : step;
}

/** For a node that is to join. It could not even ask a cluster whose certificates come from elsewhere than its own. */
function describeOtherCertificates(facts: StartFacts): string | undefined {
  const known = facts.data ? [] : livingAuthorities(knownAuthorities(facts));
  if (known.length === 0 || known.some(({ given }) => !given === !facts.given)) return undefined;
  return facts.given ? NEEDS_NO_FILES : NEEDS_GIVEN_FILES;
}

export function describeSkew(others: Neighbour[]): string | undefined {
  const far = others.find(({ said }) => said && Math.abs(said.aheadMs) > MAX_CLOCK_SKEW_MS);
  if (!far) return undefined;
  const { aheadMs } = far.said!;
  const gap = `${formatDuration(Math.abs(aheadMs))} ${aheadMs > 0 ? "ahead of" : "behind"}`;
  return `the clock of ${far.address} is ${gap} this node's, and certificates need the time; set the clocks`;
}

/** Those that were reset into another. Of two resets from one cluster, the one that has not served gives way too. */
function supersededClusters(facts: StartFacts): string[] {
  const { authority: own, state, others } = facts;
  const succeeded = knownAuthorities(facts).flatMap(({ succeeds }) => succeeds);
  if (!own || !state.reset || state.etcdVersion !== undefined) return succeeded;
  const givesWay = others.some(({ said }) => {
    const twin = said?.authority;
    if (!twin || twin.clusterId === own.clusterId) return false;
    if (twin.succeeds.length === 0 || twin.succeeds.at(-1) !== own.succeeds.at(-1)) return false;
    return said.state === "serving" || (said.state !== "out" && twin.clusterId < own.clusterId);
  });
  return givesWay ? [...succeeded, own.clusterId] : succeeded;
}

/** The latest CA of a cluster that has not been reset into another. */
export function authorityFor(facts: StartFacts, clusterId: string | undefined): Authority | undefined {
  if (clusterId === undefined) return facts.authority;
  return livingAuthorities(knownAuthorities(facts)).find((authority) => authority.clusterId === clusterId);
}

function withData(
  facts: StartFacts,
  data: NonNullable<StartFacts["data"]>,
  clusters: Answering[],
  superseded: string[],
): StartStep {
  const { clusterId, memberId } = data;
  const start = (why: string): StartStep =>
    authorityFor(facts, clusterId)
      ? { step: "start", why }
      : { step: "wait", why: `for a peer that has the CA of cluster ${clusterId}, which this node's folder lacks` };
  const own = clusters.find((cluster) => cluster.clusterId === clusterId);
  if (facts.state.mayRejoin && clusters.length > 0) return { step: "set-aside", why: "--rejoin was given" };
  if (clusterId === undefined) {
    const known = clusters.find((cluster) => cluster.clusterId === facts.authority?.clusterId);
    return withDamage(facts, known) ?? start("its write-ahead log names no cluster, which etcd itself will judge");
  }
  if (superseded.includes(clusterId)) {
    return { step: "stay-out", why: `its cluster, ${clusterId}, was reset into another; ${REJOIN}` };
  }
  const list = own?.members ?? facts.lastList;
  const obstacle = (): StartStep | undefined => outOfPlace(facts, list, memberId) ?? withDamage(facts, own);
  if (own?.members.some(({ id }) => id === memberId)) return obstacle() ?? start("it is in the cluster's member list");
  if (own && facts.state.phase.name === "joining") {
    return { step: "set-aside", why: "its learner was removed before it became a voter" };
  }
  if (own) return { step: "stay-out", why: `its member, ${memberId}, has been removed from the cluster; ${REJOIN}` };
  if (clusters.length === 0) return obstacle() ?? start("the cluster has no quorum without it");
  const why = `its data is of cluster ${clusterId}, but its peers are cluster ${clusters[0].clusterId}`;
  return { step: "stay-out", why: `${why}; ${REJOIN}` };
}

/** Data runs only as its own member, and only in one place. Two etcds with one ID would break raft's promises. */
function outOfPlace(facts: StartFacts, list: ListedMember[], memberId: string | undefined): StartStep | undefined {
  const { address, peerUrl, state: { unfit } } = facts;
  const asNew = 'to make it a node of its own, run "quorate node up --rejoin --name NAME"';
  if (unfit?.kind === "copy") return { step: "stay-out", why: `${unfit.why}; ${asNew}` };
  const member = list.find(({ id }) => id === memberId);
  if (!member) return undefined;
  const label = memberLabel(member);
  const resident = list.find(({ peerUrls }) => shareUrl(peerUrls, [peerUrl]));
  if (resident && resident !== member) {
    const clash = `its data is that of ${label} at ${member.peerUrls}, and ${address} belongs to ${
      memberLabel(resident)
    }`;
    return { step: "wait", why: `${clash}; give this machine its own address back, or if it is a copy, ${asNew}` };
  }
  if (!member.answers) {
    const home = hostIn(member.peerUrls[0] ?? "");
    const source = facts.others.find((other) => other.address === home && other.said?.name === member.name);
    // Its etcd may only be restarting, or slow to answer.
    return source &&
      { step: "wait", why: `for the node of ${label} at ${home} to stop; if this is a copy of that, ${asNew}` };
  }
  if (resident) return { step: "wait", why: `for an etcd that runs as ${label}, and is not this node's, to stop` };
  return {
    step: "stay-out-as-copy",
    why: `its data is a copy of that of ${label}, which has run at ${member.peerUrls}`,
  };
}

/** It heals one member, and never the quorum. `own` is its cluster, if that has a quorum without it. */
function withDamage(facts: StartFacts, own: Answering | undefined): StartStep | undefined {
  const { state, state: { unfit }, peers } = facts;
  const damage = unfit?.kind === "outvoted" ? unfit.why : facts.damage;
  if (damage === undefined) return undefined;
  const why = `its data is damaged (${damage})`;
  if (!own) {
    const cure = peers.length === 1 ? 'restore it with "quorate node reset --snapshot"' : 'see "quorate recover plan"';
    return { step: "wait", why: `${why}, and no quorum answers without it, so nothing is moved; ${cure}` };
  }
  const noRoom = describeLackOfRoom(facts.freeBytes, own.databaseBytes);
  if (noRoom) return { step: "wait", why: `${why}, but ${noRoom}; free some space, and it heals by itself` };
  const recent = describeRecentHealing(state, facts.nowMs);
  return recent ? { step: "stay-out", why: `${why}, but ${recent}; ${REJOIN}` } : { step: "heal", why };
}

function intoCluster(facts: StartFacts, { clusterId, members, lists, databaseBytes }: Answering): StartStep {
  const { name, peerUrl, address } = facts;
  const atOurUrl = members.find(({ peerUrls }) => shareUrl(peerUrls, [peerUrl]));
  const ofOurName = members.find((member) => member.name === name);
  const rival = atOurUrl?.started && atOurUrl !== ofOurName ? atOurUrl : ofOurName !== atOurUrl ? ofOurName : undefined;
  if (rival) {
    const [what, other] = rival === atOurUrl ? [`address ${address}`, "--address"] : [`name ${name}`, "--name"];
    const remedy = `give another ${other}, or if that member is gone for good, run "quorate member remove ${rival.id}"`;
    return { step: "refuse", why: `the ${what} belongs to ${memberLabel(rival)} at ${rival.peerUrls}; ${remedy}` };
  }
  if (atOurUrl?.answers) {
    return {
      step: "refuse",
      why: `${memberLabel(atOurUrl)} has this node's name and address, and is running elsewhere`,
    };
  }
  const noRoom = describeLackOfRoom(facts.freeBytes, databaseBytes);
  if (noRoom) return { step: "wait", why: `for room to join: ${noRoom}` };
  if (atOurUrl && (atOurUrl.started || !atOurUrl.learner)) {
    return {
      step: "replace",
      clusterId,
      member: atOurUrl,
      why: `the member list has ${memberLabel(atOurUrl)}, but its data is gone`,
    };
  }
  const voters = [...members.filter(({ learner }) => !learner).map(({ peerUrls }) => hostIn(peerUrls[0])), address];
  const short = [...lists.filter((node) => node.name !== name), facts].filter(({ peers }) =>
    !namesMajority(peers, voters)
  ).map((node) => node.name);
  if (short.length > 0) {
    const risk = `the --peers of ${
      short.join(", ")
    } would name no majority of the voters, so a wipe could split the cluster`;
    // A node that has just been given new peers, or a new address, writes them down before it serves.
    const changing = facts.others.some(({ said }) =>
      said?.authority?.clusterId === clusterId && said.state !== "serving" && said.peers.includes(address)
    );
    const remedy = `first run there: quorate node up --peers ${voters.toSorted().join()}`;
    return { step: changing ? "wait" : "refuse", why: `${risk}; ${remedy}` };
  }
  return { step: "join", clusterId, why: `it has no data, and cluster ${clusterId} has a quorum` };
}

export function namesMajority(peers: string[], voters: (string | undefined)[]): boolean {
  return voters.filter((host) => peers.includes(host!)).length >= majority(voters.length);
}

function withoutCluster({ address, peers, state, others, trouble }: StartFacts): StartStep {
  const wait = (why: string): StartStep => ({ step: "wait", why });
  if (peers.length === 1) {
    if (state.mayFound) return { step: "found", why: "it is a lone node, and was told that it may found a cluster" };
    return wait(
      hasEverJoined(state)
        ? 'its data is gone; restore it with "quorate node reset --snapshot", or start empty with "quorate node up --rejoin"'
        : 'a lone node founds a cluster only when "quorate node up" tells it to',
    );
  }
  const asked = peers.filter((peer) => peer !== address)
    .map((peer) => others.find((other) => other.address === peer) ?? { address: peer, problem: "it was not asked" });
  const silent = asked.filter(({ said }) => !said).map(({ address, problem }) => `${address} (${problem})`);
  const joined = [
    ...hasEverJoined(state) ? ["this node"] : [],
    ...asked.filter(({ said }) => said?.hasEverJoined).map(({ address }) => address),
  ];
  if (joined.length > 0) {
    const absent = silent.length > 0 ? `; no answer from ${silent.join(", ")}` : "";
    const known = `a cluster exists already (known to ${joined.join(", ")})`;
    return wait(`to join: ${known}, but ${trouble ?? "it has no quorum yet"}${absent}`);
  }
  if (silent.length > 0) {
    return wait(`for ${silent.join(", ")}, since a cluster is founded only when every peer answers`);
  }
  const odd = asked.find(({ said }) => said!.peers.join() !== peers.join());
  if (odd) return wait(`${odd.address} has other --peers (${odd.said!.peers.join()}); give each node the same`);
  if (peers[0] !== address) return wait(`for ${peers[0]} to found the cluster`);
  return { step: "found", why: "every peer answers, none knows of a cluster, and this node is the first of --peers" };
}
