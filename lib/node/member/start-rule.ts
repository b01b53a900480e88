// What a node does when its etcd is not running. No flag says "found": the facts decide.
import { hostIn, shareUrl } from "../../core/endpoint.ts";
import { type Member, memberLabel } from "../../core/member.ts";
import { majority } from "../../core/quorum.ts";
import { formatDuration } from "../../core/units.ts";

export const MAX_CLOCK_SKEW_MS = 300_000;

export interface Neighbour {
  address: string;
  /** Absent if it did not answer. `aheadMs` compares its clock with ours. */
  said?: { peers: string[]; been: boolean; aheadMs: number };
  problem?: string;
}

/** A cluster that has just answered through a quorum. */
export interface Answering {
  clusterId: string;
  members: (Member & { answers: boolean })[];
  /** The `--peers` of its members' nodes, where they count. */
  lists: { name: string; peers: string[] }[];
}

export interface StartFacts {
  name: string;
  address: string;
  peerUrl: string;
  peers: string[];
  /** Absent for an empty disk. The IDs are absent if its log does not tell them. */
  data?: { clusterId?: string; memberId?: string };
  been: boolean;
  founding: boolean;
  /** The data has never been a voter's. */
  joining: boolean;
  orders: { found: boolean; rejoin: boolean; left: boolean };
  /** The clusters that some node says were reset into another. */
  succeeded: string[];
  clusters: Answering[];
  others: Neighbour[];
}

export type StartStep =
  & { why: string }
  & (
    | { step: "start" | "found" | "set-aside" | "wait" | "stay-out" | "refuse" }
    | { step: "join"; clusterId: string }
    | { step: "replace"; clusterId: string; member: Member }
  );

export const SPLIT_REMEDY = 'stop the side whose data you give up, and then run "quorate node up --rejoin" there';
const REJOIN = 'to move its data aside and join afresh, run "quorate node up --rejoin"';

export function decideStart(facts: StartFacts): StartStep {
  if (facts.orders.left) {
    return { step: "stay-out", why: 'this node has left its cluster; "quorate node up" joins again' };
  }
  const clusters = facts.clusters.filter(({ clusterId }) => !facts.succeeded.includes(clusterId));
  // Nobody else has seen the CA of an unfinished founding, so its data holds nothing.
  if (facts.founding && clusters.length === 0) return { step: "found", why: "its own founding is not finished" };
  if (facts.data && !facts.founding) return withData(facts, facts.data, clusters);
  if (clusters.length > 1) {
    const ids = clusters.map(({ clusterId }) => clusterId).join(" and ");
    return { step: "wait", why: `the clusters ${ids} both answer; stop the one whose data you give up` };
  }
  const skewed = describeSkew(facts.others);
  if (skewed) return { step: "wait", why: skewed };
  return clusters.length === 1 ? intoCluster(facts, clusters[0]) : withoutCluster(facts);
}

export function describeSkew(others: Neighbour[]): string | undefined {
  const far = others.find(({ said }) => said && Math.abs(said.aheadMs) > MAX_CLOCK_SKEW_MS);
  if (!far) return undefined;
  const { aheadMs } = far.said!;
  const gap = `${formatDuration(Math.abs(aheadMs))} ${aheadMs > 0 ? "ahead of" : "behind"}`;
  return `the clock of ${far.address} is ${gap} this node's, and certificates need the time; set the clocks`;
}

function withData(facts: StartFacts, data: NonNullable<StartFacts["data"]>, clusters: Answering[]): StartStep {
  const own = clusters.find(({ clusterId }) => clusterId === data.clusterId);
  if (facts.orders.rejoin && clusters.length > 0) return { step: "set-aside", why: "--rejoin was given" };
  if (data.clusterId === undefined) return { step: "start", why: "it has data, whose log only etcd can judge" };
  if (facts.succeeded.includes(data.clusterId)) {
    return { step: "stay-out", why: `its cluster, ${data.clusterId}, was reset into another; ${REJOIN}` };
  }
  if (own?.members.some(({ id }) => id === data.memberId)) return { step: "start", why: "it has data, and is listed" };
  if (own && facts.joining) return { step: "set-aside", why: "its learner was cleared before it became a voter" };
  if (own) {
    return { step: "stay-out", why: `its member, ${data.memberId}, has been removed from the cluster; ${REJOIN}` };
  }
  if (clusters.length === 0) return { step: "start", why: "it has data, and no quorum can be asked" };
  const why = `its data is of cluster ${data.clusterId}, but its peers are cluster ${clusters[0].clusterId}`;
  return { step: "stay-out", why: `${why}; ${REJOIN}` };
}

function intoCluster(facts: StartFacts, { clusterId, members, lists }: Answering): StartStep {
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
  if (atOurUrl && (atOurUrl.started || !atOurUrl.learner)) {
    return {
      step: "replace",
      clusterId,
      member: atOurUrl,
      why: `it is listed as ${memberLabel(atOurUrl)}, but has no data`,
    };
  }
  const voters = [...members.filter(({ learner }) => !learner).map(({ peerUrls }) => hostIn(peerUrls[0])), address];
  const short = [...lists, facts].filter(({ peers }) => !namesMajority(peers, voters)).map((node) => node.name);
  if (short.length > 0) {
    const risk = `the --peers of ${
      short.join(", ")
    } would name no majority of the voters, so a wipe could split the cluster`;
    return { step: "refuse", why: `${risk}; first run there: quorate node up --peers ${voters.toSorted().join()}` };
  }
  return { step: "join", clusterId, why: `it is empty, and cluster ${clusterId} answers` };
}

export function namesMajority(peers: string[], voters: (string | undefined)[]): boolean {
  return voters.filter((host) => peers.includes(host!)).length >= majority(voters.length);
}

function withoutCluster({ address, peers, been, orders, others }: StartFacts): StartStep {
  const wait = (why: string): StartStep => ({ step: "wait", why });
  if (peers.length === 1) {
    if (orders.found) return { step: "found", why: "it is a lone node, and was told that it may found a cluster" };
    return wait(
      been
        ? 'its data is gone; restore it with "quorate node reset --snapshot", or start empty with "quorate node up --rejoin"'
        : 'a lone node founds a cluster only when "quorate node up" tells it to',
    );
  }
  const asked = peers.filter((peer) => peer !== address)
    .map((peer) => others.find((other) => other.address === peer) ?? { address: peer, problem: "it was not asked" });
  const silent = asked.filter(({ said }) => !said).map(({ address, problem }) => `${address} (${problem})`);
  const veterans = [
    ...been ? ["this node"] : [],
    ...asked.filter(({ said }) => said?.been).map(({ address }) => address),
  ];
  if (veterans.length > 0) {
    const absent = silent.length > 0 ? `, and for ${silent.join(", ")}` : "";
    return wait(`for the quorum of the cluster that ${veterans.join(", ")} has been in${absent}`);
  }
  if (silent.length > 0) {
    return wait(`for ${silent.join(", ")}, since a cluster is founded only when every peer answers`);
  }
  const odd = asked.find(({ said }) => said!.peers.join() !== peers.join());
  if (odd) return wait(`${odd.address} has other --peers (${odd.said!.peers.join()}); give each node the same`);
  if (peers[0] !== address) return wait(`for ${peers[0]} to found the cluster`);
  return { step: "found", why: "every peer answers, none has been in a cluster, and this node sorts first" };
}
