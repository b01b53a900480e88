import type { Endpoint } from "../core/endpoint.ts";
import { QuorateError } from "../core/errors.ts";
import { clientEndpoints, isKineList, type Member, memberLabel } from "../core/member.ts";
import type { EtcdClient } from "../etcd/client.ts";
import { EtcdError, etcdSaid } from "../etcd/errors.ts";
import type { MemberList } from "../etcd/membership.ts";
import type { Alarm, Status } from "../etcd/status.ts";
import type { Header } from "../etcd/wire/header.ts";
import { contradicts } from "./identity.ts";

/** What one address has said so far. */
export interface Sighting {
  client: EtcdClient;
  /** A first endpoint, not an advertised one. It may be a proxy. */
  first: boolean;
  /** Every question has been answered, or given up. */
  settled: boolean;
  /** It answered a linearizable read, and `list` was asked for after that. */
  up: boolean;
  readMs?: number;
  /** It claims the same member as that address, and has been shown to have another raft log. */
  apartFrom?: Sighting;
  header?: Header;
  /** It has named itself without a login, which a learner does not. */
  identified?: boolean;
  list?: MemberList;
  status?: Status;
  statusError?: QuorateError;
  error?: QuorateError;
}

export interface MemberView extends Member {
  /** It has just answered a linearizable read. A learner never has; see `status`. */
  up: boolean;
  /** How long that read took. */
  readMs?: number;
  /** Present when it answered at all. */
  client?: EtcdClient;
  /** `client` dials an address of this member's own. Otherwise it may be a proxy, and reach another after a reconnect. */
  direct: boolean;
  status?: Status;
  /** Why it gave no status. Some versions keep it for root, so a member that is up may have none. */
  statusError?: QuorateError;
  /** The member's own copy of the list. */
  list?: Member[];
  /** Why a voter is not up, or a learner does not answer. */
  problem?: string;
  error?: QuorateError;
}

export interface ClusterView {
  /** Absent, with no members, when nothing answered. */
  clusterId?: string;
  /** The list came from a member that is up. Otherwise it is one member's local view. */
  quorum: boolean;
  /** kine has no members: `members` then has one entry for each endpoint, with ID 0. */
  kine: boolean;
  members: MemberView[];
  leaderId?: string;
  alarms: Alarm[];
  /** Addresses that answer for another cluster. */
  strangers: { endpoint: Endpoint; clusterId: string; first: boolean }[];
  /**
   * Addresses that have a quorum of their own under this cluster's ID, as after `--force-new-cluster` on one member
   * while the others ran on. They never count as up. Absent when there are none.
   */
  rivals?: Endpoint[];
  /** Set when there is no list only because etcd wants a login for it, and a login needs quorum. */
  lockedOut?: LockedOut;
  /** Why the first endpoints gave no list. */
  failures: QuorateError[];
}

/** A view with a member list, even if it is only a local one. */
export type ListedView = ClusterView & { clusterId: string };

export interface LockedOut {
  clusterId: string;
  answering: { endpoint: Endpoint; memberId: string }[];
}

/** Members answer, but none can finish a quorum read. */
export class NoQuorum extends QuorateError {}

/** The endpoints answer, but only for another cluster than the expected one. */
export class OtherCluster extends QuorateError {}

/** Puts the sightings together. `expectedId` is the cluster to look at; by default, that of most first endpoints. */
export function assembleView(sightings: Sighting[], expectedId: string | undefined): ClusterView {
  const clusterId = chooseCluster(sightings, expectedId);
  const sameId = sightings.filter((s) => s.header !== undefined && s.header.clusterId === clusterId);
  const applied = (s: Sighting): number => s.status?.raftAppliedIndex ?? 0;
  const opposed = (s: Sighting): number => sameId.filter((other) => areRivals(s, other)).length;
  const source = sameId.filter((s) => s.list)
    .sort((a, b) => +b.up - +a.up || opposed(a) - opposed(b) || applied(b) - applied(a))[0];
  const rivals = sameId.filter((s) => source !== undefined && areRivals(s, source));
  const ours = sameId.filter((s) => !rivals.includes(s));
  const kine = source !== undefined && isKineList(source.list!.members);
  const oneEach = source !== undefined && isOneAddressEach(sightings, source.list!.members);
  const members = kine
    ? sightings.filter((s) => !s.header || ours.includes(s)).map((s) =>
      memberView({ ...source.list!.members[0], peerUrls: [], clientUrls: [s.client.endpoint.url] }, [s], [s])
    )
    : source?.list?.members.map((member) =>
      memberView(member, ours.filter((s) => s.header!.memberId === member.id), sightings, oneEach)
    ) ?? [];
  // A cut-off member still names its old leader, so those that are up are asked first.
  const informed = members.filter((m) => m.status && (m.up || !source.up)).map((m) => m.status!)
    .sort((a, b) => b.raftTerm - a.raftTerm || b.raftAppliedIndex - a.raftAppliedIndex);
  const wanted = clusterId ?? expectedId;
  const lockedOut = clusterId === undefined ? findLockedOut(sightings, expectedId) : undefined;
  return {
    clusterId,
    quorum: source?.up ?? false,
    kine,
    members,
    leaderId: informed[0]?.leaderId,
    alarms: informed[0]?.alarms ?? [],
    strangers: sightings.filter((s) => s.header && wanted !== undefined && s.header.clusterId !== wanted)
      .map((s) => ({ endpoint: s.client.endpoint, clusterId: s.header!.clusterId, first: s.first })),
    ...(rivals.length > 0 && { rivals: rivals.map((s) => s.client.endpoint) }),
    ...(lockedOut && { lockedOut }),
    failures: sightings.flatMap((s) => s.first && !s.list && s.error ? [s.error] : []),
  };
}

/** A wiped member that founded a cluster of its own has quorum too, so quorum alone must not decide. */
function chooseCluster(sightings: Sighting[], expectedId: string | undefined): string | undefined {
  const listed = sightings.filter((s) => s.list && (expectedId ?? s.list.header.clusterId) === s.list.header.clusterId);
  const votes = ({ list }: Sighting): number =>
    sightings.filter((s) => s.first && s.header?.clusterId === list!.header.clusterId).length;
  return listed.sort((a, b) => votes(b) - votes(a) || +b.up - +a.up)[0]?.list?.header.clusterId;
}

function findLockedOut(sightings: Sighting[], expectedId: string | undefined): LockedOut | undefined {
  const waiting = sightings.filter((s) => s.identified && s.error?.kind === "unavailable");
  const clusterId = expectedId ?? waiting[0]?.header?.clusterId;
  const answering = waiting.filter((s) => s.header!.clusterId === clusterId)
    .map((s) => ({ endpoint: s.client.endpoint, memberId: s.header!.memberId }));
  return clusterId !== undefined && answering.length > 0 ? { clusterId, answering } : undefined;
}

function areRivals(a: Sighting, b: Sighting): boolean {
  return a.up && b.up && (a.apartFrom === b || b.apartFrom === a || contradicts(a.list!, b.list!));
}

/** Whether the first endpoints are the members' own addresses, as with containers' published ports, and not a proxy's. */
function isOneAddressEach(sightings: Sighting[], members: Member[]): boolean {
  const first = sightings.filter((s) => s.first);
  const claims = first.flatMap(({ header }) => header?.memberId ?? []);
  return first.length >= members.filter(({ started, learner }) => started && !learner).length &&
    new Set(claims).size === claims.length;
}

function memberView(member: Member, own: Sighting[], all: Sighting[], oneEach: boolean = false): MemberView {
  const advertised = clientEndpoints(member).map((endpoint) => endpoint.url);
  const isDirect = (s: Sighting): boolean => advertised.includes(s.client.endpoint.url);
  const best = own.toSorted((a, b) => +b.up - +a.up || +isDirect(b) - +isDirect(a))[0] as Sighting | undefined;
  const isOfNoUse = (url: string): boolean =>
    all.some((s) => s.client.endpoint.url === url && s.settled && !own.includes(s));
  const tried = best ?? all.find(isDirect);
  const up = best?.up === true && !member.learner;
  const status = best?.status ?? own.find((s) => s.status)?.status;
  const fine = member.learner ? status !== undefined : up;
  // A learner refuses all but the question for its status, so only that one's error says anything.
  const error = member.learner ? tried?.statusError ?? tried?.error : tried?.error;
  return {
    ...member,
    up,
    readMs: up ? best.readMs : undefined,
    client: best?.header && best.client,
    direct: best !== undefined && (isDirect(best) || (oneEach && best.first && advertised.every(isOfNoUse))),
    status,
    statusError: status ? undefined : best?.statusError,
    list: best?.list?.members,
    problem: fine ? undefined : problemOf(member, tried && { ...tried, error }, best !== undefined),
    error: fine ? undefined : error,
  };
}

function problemOf(member: Member, tried: Sighting | undefined, answeredAsItself: boolean): string {
  if (!member.started) return "it has not started";
  if (!tried) return "it advertises no client URL that can be dialled";
  if (!answeredAsItself && tried.header) {
    const { memberId, clusterId } = tried.header;
    if (memberId === member.id && tried.up) return "it runs a cluster of its own, apart from the other members";
    return `${tried.client.endpoint.url} answers as member ${memberId} of cluster ${clusterId}`;
  }
  if (!(tried.error instanceof EtcdError)) return tried.error?.message ?? "no answer yet";
  if (tried.error.said === "no leader") return "it has no leader";
  return tried.header && tried.error.failure === "timeout"
    ? "it answers, but cannot finish a quorum read"
    : tried.error.reason;
}

/** The ID to report, which is known even when a list is not to be had without a login. */
export function clusterIdOf(view: ClusterView): string | undefined {
  return view.clusterId ?? view.lockedOut?.clusterId;
}

export function requireList(view: ClusterView, expectedId?: string): ListedView {
  if (view.clusterId !== undefined) return { ...view, clusterId: view.clusterId };
  const [stranger] = view.strangers;
  if (stranger && !view.lockedOut) {
    const found = `${stranger.endpoint.url} belongs to cluster ${stranger.clusterId}`;
    throw new OtherCluster(
      "refused",
      `${found}, not to ${expectedId ?? "the expected one"}; check --endpoints and --cluster-id`,
    );
  }
  const denied = view.failures.find((failure) => failure.kind === "denied");
  if (denied) throw denied;
  if (view.lockedOut) throw new QuorateError("unavailable", describeLockout(view.lockedOut));
  const cause = view.failures.find(isSilence) ?? view.failures[0];
  throw new QuorateError("unavailable", whyUnreachable(view), { cause });
}

/** The checks of every command that acts on a cluster, or answers from its data. */
export function requireOneCluster(seen: ClusterView, expectedId: string | undefined): ListedView {
  const view = requireList(seen, expectedId);
  const stranger = view.strangers.find(({ first }) => first);
  if (expectedId === undefined && stranger) {
    throw new QuorateError(
      "refused",
      `the endpoints belong to two clusters, ${view.clusterId} and ${stranger.clusterId} (${stranger.endpoint.url}); choose one with --cluster-id`,
    );
  }
  if (view.rivals) throw new QuorateError("refused", describeSplit(view.rivals));
  return view;
}

export function isSilence(error: unknown): boolean {
  return error instanceof EtcdError && error.failure === "timeout";
}

export function describeLockout({ clusterId, answering }: LockedOut): string {
  const who = answering.slice(0, 5).map(({ endpoint, memberId }) => `${endpoint.url} answers as member ${memberId}`);
  return `cluster ${clusterId} has no quorum: ${who.join(", ")}, but etcd lists its members only after a login, ` +
    "which needs quorum; start the members that are down, or give a client certificate for root, which needs no login";
}

export function whyUnreachable({ failures }: ClusterView): string {
  const reasons = failures.slice(0, 5).map((failure) =>
    etcdSaid(failure, "not supported for learner")
      ? `${(failure as EtcdError).endpoint.url} is a learner, which cannot name the members; add a voter to --endpoints`
      : failure.message
  );
  return `no etcd member answers${reasons.length > 0 ? ": " : ""}${reasons.join("; ")}`;
}

export function describeSplit(rivals: Endpoint[]): string {
  const urls = rivals.map((endpoint) => endpoint.url).join(", ");
  return `the cluster has split in two: ${urls} has a quorum of its own under the same cluster ID; stop the side whose data you give up`;
}

/** A view to act on: its list comes from a member that is up. */
export function requireQuorum(view: ClusterView, expectedId?: string): ListedView {
  const listed = requireList(view, expectedId);
  if (view.quorum) return listed;
  const denied = view.members.find((member) => member.client && member.error?.kind === "denied");
  if (denied) throw denied.error;
  const reasons = view.members.filter((m) => !m.learner).map((m) => `${memberLabel(m)}: ${m.problem}`).join("; ");
  throw new NoQuorum(
    "unavailable",
    `cluster ${listed.clusterId} has no quorum (${reasons}); see "quorate recover plan"`,
  );
}

/** Members that are up, with their clients: those dialled directly first, then the quickest. */
export function membersUp(view: ClusterView): (MemberView & { client: EtcdClient })[] {
  return view.members.flatMap((member) => member.up && member.client ? [{ ...member, client: member.client }] : [])
    .sort((a, b) => +b.direct - +a.direct || a.readMs! - b.readMs!);
}

/** `lacking` ends the sentence "kine has no …". */
export function refuseKine({ kine }: Pick<ClusterView, "kine">, lacking: string): void {
  if (kine) throw new QuorateError("refused", `the endpoint is kine, which has no ${lacking}`);
}
