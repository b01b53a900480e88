import { type ClusterView, membersUp } from "../cluster/view.ts";
import type { Reservation } from "../coordination/records.ts";
import { listProxies, type RegisteredProxy } from "../coordination/registry.ts";
import { readReservation } from "../coordination/reservation.ts";
import { messageOf } from "../core/errors.ts";
import { isAtLeast, seriesOf } from "../core/etcd-version.ts";
import { SHORT_CALL_MS } from "../etcd/client.ts";
import { readClusterVersion } from "../etcd/http.ts";
import { wastedBytes } from "../etcd/status.ts";
import { scope } from "../sys/time.ts";
import type { TimeLeft } from "./examine.ts";
import { type MemberInRole, roleOf } from "./health.ts";

/** What a member did not say is null. */
export interface MemberStatus extends MemberInRole {
  up: boolean;
  version: string | null;
  dbSizeBytes: number | null;
  dbSizeInUseBytes: number | null;
  /** What a defragmentation would give back. */
  wastedBytes: number | null;
  /** Raft entries that the most advanced member has applied and this one has not. */
  lag: number | null;
  revision: number | null;
  raftTerm: number | null;
  raftAppliedIndex: number | null;
  alarms: string[];
  marks: ("reserved" | "drained")[];
  problem: string | null;
}

/** What quorate itself keeps in etcd. */
export interface OwnRecords {
  reservation?: Reservation;
  proxies: RegisteredProxy[];
  /** Why the two above may be incomplete. */
  unread?: string;
}

export function memberStatuses(view: ClusterView, reservation: Reservation | undefined): MemberStatus[] {
  const furthest = Math.max(...view.members.map((member) => member.status?.raftAppliedIndex ?? 0));
  return view.members.map((member) => {
    const { id, name, learner, up, clientUrls, status } = member;
    // kine leaves all but its version and size at 0.
    const raft = view.kine ? undefined : status;
    const reserved = reservation?.memberId === id;
    return {
      id,
      name,
      role: roleOf(member, view),
      learner,
      up,
      clientUrls,
      version: status?.version ?? null,
      dbSizeBytes: status?.dbSizeBytes ?? null,
      dbSizeInUseBytes: raft?.dbSizeInUseBytes ?? null,
      wastedBytes: raft ? wastedBytes(raft) : null,
      lag: raft ? furthest - raft.raftAppliedIndex : null,
      revision: raft?.header.revision ?? null,
      raftTerm: raft?.raftTerm ?? null,
      raftAppliedIndex: raft?.raftAppliedIndex ?? null,
      alarms: view.alarms.filter((alarm) => alarm.memberId === id).map((alarm) => alarm.type),
      marks: !reserved ? [] : reservation.drain ? ["reserved", "drained"] : ["reserved"],
      problem: member.problem ?? member.statusError?.message ?? null,
    };
  });
}

/** Reads a member's own copy, so it needs no quorum. It fails only when told to stop. */
export async function readOwnRecords(view: ClusterView, time: TimeLeft): Promise<OwnRecords> {
  const client = (membersUp(view)[0] ?? view.members.find((member) => member.status))?.client;
  if (view.kine || view.clusterId === undefined) return { proxies: [] };
  if (!client) return { proxies: [], unread: "no member answers" };
  const late = (): Error => new Error(`${client.endpoint.url} did not answer in time`);
  using wait = scope(time.signal, Math.min(SHORT_CALL_MS, 0.8 * time.remainingMs), late);
  const options = { signal: wait.signal, serializable: true };
  const [reservation, proxies] = await Promise.allSettled([
    readReservation(client, view, options),
    listProxies(client, options),
  ]);
  time.signal.throwIfAborted();
  const failure = [reservation, proxies].find((result) => result.status === "rejected");
  return {
    reservation: reservation.status === "fulfilled" ? reservation.value : undefined,
    proxies: proxies.status === "fulfilled" ? proxies.value : [],
    unread: failure && messageOf(failure.reason),
  };
}

/** Where no member serves HTTP, it is that of the oldest member, provided that all have told theirs. */
export async function clusterVersionOf(view: ClusterView, time: TimeLeft): Promise<string | undefined> {
  const [member] = view.kine ? [] : membersUp(view);
  if (!member) return undefined;
  using wait = scope(time.signal, 0.8 * Math.min(time.remainingMs, 2 * SHORT_CALL_MS));
  const told = await readClusterVersion(member.client, wait.signal).catch(() => undefined);
  const versions = view.members.filter(({ started }) => started).map(({ status }) => status?.version);
  if (told || versions.includes(undefined)) return told;
  return seriesOf(versions.reduce((oldest, version) => isAtLeast(version!, oldest!) ? oldest : version)!);
}

/** The series that etcd's downgrade leads to, while one is under way. */
export function downgradeUnderWay({ members }: ClusterView): string | undefined {
  return members.map(({ status }) => status?.downgradeTo).find(Boolean);
}
