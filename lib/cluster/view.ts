import type { Endpoint } from "../core/endpoint.ts";
import { QuorateError } from "../core/errors.ts";
import { clientEndpoints, isKineList, type Member, memberLabel } from "../core/member.ts";
import type { EtcdClient } from "../etcd/client.ts";
import { EtcdError } from "../etcd/errors.ts";
import type { Header } from "../etcd/header.ts";
import type { MemberList } from "../etcd/membership.ts";
import type { Alarm, Status } from "../etcd/status.ts";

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
  header?: Header;
  list?: MemberList;
  status?: Status;
  error?: QuorateError;
}

export interface MemberView extends Member {
  /** It has just answered a linearizable read. A learner never has; see `status`. */
  up: boolean;
  /** How long that read took. */
  readMs?: number;
  /** Present when it answered at all. */
  client?: EtcdClient;
  /** `client` dials an advertised URL. Otherwise it may be a proxy, and reach another member after a reconnect. */
  direct: boolean;
  status?: Status;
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
  /** Why the first endpoints gave no list. */
  failures: QuorateError[];
}

/** Puts the sightings together. `expectedId` is the cluster to look at; by default, the first with quorum. */
export function assembleView(sightings: Sighting[], expectedId: string | undefined): ClusterView {
  const listed = sightings.filter((s) => s.list && (expectedId ?? s.list.header.clusterId) === s.list.header.clusterId);
  const clusterId = (listed.find((s) => s.up) ?? listed[0])?.list?.header.clusterId;
  const ours = sightings.filter((s) => s.header !== undefined && s.header.clusterId === clusterId);
  const applied = (s: Sighting): number => s.status?.raftAppliedIndex ?? 0;
  const source = ours.filter((s) => s.list).sort((a, b) => +b.up - +a.up || applied(b) - applied(a))[0];
  const kine = source !== undefined && isKineList(source.list!.members);
  const members = kine
    ? sightings.map((s) =>
      memberView({ ...source.list!.members[0], peerUrls: [], clientUrls: [s.client.endpoint.url] }, [s], [s])
    )
    : source?.list?.members.map((member) =>
      memberView(member, ours.filter((s) => s.header!.memberId === member.id), sightings)
    ) ?? [];
  // A cut-off member still names its old leader, so those that are up are asked first.
  const informed = members.filter((m) => m.status && (m.up || !source.up)).map((m) => m.status!)
    .sort((a, b) => b.raftTerm - a.raftTerm || b.raftAppliedIndex - a.raftAppliedIndex);
  const wanted = clusterId ?? expectedId;
  return {
    clusterId,
    quorum: source?.up ?? false,
    kine,
    members,
    leaderId: informed[0]?.leaderId,
    alarms: informed[0]?.alarms ?? [],
    strangers: sightings.filter((s) => s.header && wanted !== undefined && s.header.clusterId !== wanted)
      .map((s) => ({ endpoint: s.client.endpoint, clusterId: s.header!.clusterId, first: s.first })),
    failures: sightings.flatMap((s) => s.first && !s.list && s.error ? [s.error] : []),
  };
}

function memberView(member: Member, own: Sighting[], all: Sighting[]): MemberView {
  const advertised = clientEndpoints(member).map((endpoint) => endpoint.url);
  const isDirect = (s: Sighting): boolean => advertised.includes(s.client.endpoint.url);
  const best = own.toSorted((a, b) => +b.up - +a.up || +isDirect(b) - +isDirect(a))[0] as Sighting | undefined;
  const tried = best ?? all.find(isDirect);
  const up = best?.up === true && !member.learner;
  const fine = member.learner ? best?.status !== undefined : up;
  return {
    ...member,
    up,
    readMs: up ? best.readMs : undefined,
    client: best?.header && best.client,
    direct: best !== undefined && isDirect(best),
    status: best?.status ?? own.find((s) => s.status)?.status,
    list: best?.list?.members,
    problem: fine ? undefined : problemOf(member, tried, best !== undefined),
    error: fine ? undefined : tried?.error,
  };
}

function problemOf(member: Member, tried: Sighting | undefined, answeredAsItself: boolean): string {
  if (!member.started) return "it has not started";
  if (!tried) return "it advertises no client URL that can be dialled";
  if (!answeredAsItself && tried.header) {
    const { memberId, clusterId } = tried.header;
    return `${tried.client.endpoint.url} answers as member ${memberId} of cluster ${clusterId}`;
  }
  if (!(tried.error instanceof EtcdError)) return tried.error?.message ?? "no answer yet";
  if (tried.error.said === "no leader") return "it has no leader";
  return tried.header && tried.error.failure === "timeout"
    ? "it answers, but cannot finish a quorum read"
    : tried.error.reason;
}

/** A view with a list, even if it is only a local one. */
export function requireList(view: ClusterView, expectedId?: string): ClusterView & { clusterId: string } {
  if (view.clusterId !== undefined) return { ...view, clusterId: view.clusterId };
  const [stranger] = view.strangers;
  if (stranger) {
    const found = `${stranger.endpoint.url} belongs to cluster ${stranger.clusterId}`;
    throw new QuorateError(
      "refused",
      `${found}, not to ${expectedId ?? "the expected one"}; check --endpoints and --cluster-id`,
    );
  }
  const denied = view.failures.find((failure) => failure.kind === "denied");
  if (denied) throw denied;
  const reasons = view.failures.slice(0, 5).map((failure) => failure.message).join("; ");
  throw new QuorateError("unavailable", `no etcd member answers: ${reasons}`, { cause: view.failures[0] });
}

/** A view to act on: its list comes from a member that is up. */
export function requireQuorum(view: ClusterView, expectedId?: string): ClusterView & { clusterId: string } {
  const listed = requireList(view, expectedId);
  if (view.quorum) return listed;
  const denied = view.members.find((member) => member.client && member.error?.kind === "denied");
  if (denied) throw denied.error;
  const reasons = view.members.filter((m) => !m.learner).map((m) => `${memberLabel(m)}: ${m.problem}`).join("; ");
  throw new QuorateError(
    "unavailable",
    `cluster ${listed.clusterId} has no quorum (${reasons}); see "quorate recover plan"`,
  );
}

/** Members that are up, with their clients: those dialled directly first, then the quickest. */
export function membersUp(view: ClusterView): (MemberView & { client: EtcdClient })[] {
  return view.members.flatMap((member) => member.up && member.client ? [{ ...member, client: member.client }] : [])
    .sort((a, b) => +b.direct - +a.direct || a.readMs! - b.readMs!);
}
