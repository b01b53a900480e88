// How each member's disk, links and leader are doing, from etcd's own metrics.
import type { ClusterView } from "../cluster/view.ts";
import type { Access } from "../discovery/access.ts";
import {
  meanMs,
  type MetricsPage,
  quotaOf,
  type Timings,
  timingsOf,
  timingsSince,
  valueOf,
} from "../etcd/metrics-page.ts";
import { readMetricsPages } from "./metrics-pages.ts";

const ROUND_TRIP = "etcd_network_peer_round_trip_time_seconds";

export interface PeerSample {
  connected: boolean;
  roundTrips: Timings;
  /** Of raft's messages. */
  receivedBytes: number;
}

/** One member's counters, which run from its start. */
export interface VitalsSample {
  /** By `performance.now()`. */
  atMs: number;
  /** By the member's own clock. */
  startedAtMs?: number;
  leads: boolean;
  /** The first leader that it saw counts too. */
  leadersSeen: number;
  syncs: Timings;
  commits: Timings;
  /** By the peer's ID. */
  peers: Map<string, PeerSample>;
  /** From all peers, with the beats that keep idle links open. */
  receivedBytes: number;
  sizeBytes?: number;
  inUseBytes?: number;
  /** Negative where the quota is switched off. */
  quotaBytes?: number;
}

/** What happened between two samples. A mean is absent if there was nothing to time. */
export interface Vitals {
  elapsedMs: number;
  /** The mean time to sync the log. */
  syncMs?: number;
  /** The mean time to commit the database. */
  commitMs?: number;
  /** The mean to its slowest connected peer. etcd measures it only every 30 s, so it is often absent. */
  peerRoundTripMs?: number;
  syncs: Timings;
  commits: Timings;
  leaderChanges: number;
  growthBytesPerSecond?: number;
}

/** By member ID. A member whose metrics cannot be had has no entry. It fails only when the signal aborts. */
export async function sampleVitals(
  view: ClusterView,
  access: Access,
  signal: AbortSignal,
  patienceMs?: number,
): Promise<Map<string, VitalsSample>> {
  const atMs = performance.now();
  const pages = await readMetricsPages(view, access, signal, patienceMs);
  const ids = view.members.map(({ id }) => id);
  return new Map([...pages].map(([id, page]) => [id, sampleIn(page, ids.filter((peer) => peer !== id), atMs)]));
}

export function sampleIn(page: MetricsPage, peerIds: string[], atMs: number): VitalsSample {
  const started = valueOf(page, "process_start_time_seconds");
  const active = page.get("etcd_network_active_peers") ?? [];
  const received = page.get("etcd_network_peer_received_bytes_total") ?? [];
  return {
    atMs,
    startedAtMs: started && 1000 * started,
    leads: valueOf(page, "etcd_server_is_leader") === 1,
    leadersSeen: valueOf(page, "etcd_server_leader_changes_seen_total") ?? 0,
    syncs: timingsOf(page, "etcd_disk_wal_fsync_duration_seconds"),
    commits: timingsOf(page, "etcd_disk_backend_commit_duration_seconds"),
    peers: new Map(peerIds.map((id) => [id, {
      connected: active.some(({ labels, value }) => labels.Remote === id && value > 0),
      roundTrips: timingsOf(page, ROUND_TRIP, { To: id }),
      receivedBytes: received.find(({ labels }) => labels.From === id)?.value ?? 0,
    }])),
    receivedBytes: received.reduce((sum, { value }) => sum + value, 0),
    sizeBytes: valueOf(page, "etcd_mvcc_db_total_size_in_bytes"),
    inUseBytes: valueOf(page, "etcd_mvcc_db_total_size_in_use_in_bytes"),
    quotaBytes: quotaOf(page),
  };
}

/** Across a restart of the member, it tells what has happened since that. */
export function vitalsBetween(before: VitalsSample, after: VitalsSample): Vitals {
  const restarted = after.syncs.count < before.syncs.count || after.leadersSeen < before.leadersSeen ||
    Math.abs((after.startedAtMs ?? 0) - (before.startedAtMs ?? 0)) > 1000;
  const base = restarted ? undefined : before;
  const elapsedMs = after.atMs - before.atMs;
  const syncs = timingsSince(base?.syncs, after.syncs);
  const commits = timingsSince(base?.commits, after.commits);
  const roundTrips = [...after.peers].filter(([, { connected }]) => connected).flatMap(([id, { roundTrips }]) =>
    meanMs(timingsSince(base?.peers.get(id)?.roundTrips, roundTrips)) ?? []
  );
  const grown = (after.inUseBytes ?? NaN) - (base?.inUseBytes ?? NaN);
  return {
    elapsedMs,
    syncMs: meanMs(syncs),
    commitMs: meanMs(commits),
    peerRoundTripMs: roundTrips.length > 0 ? Math.max(...roundTrips) : undefined,
    syncs,
    commits,
    leaderChanges: Math.max(0, after.leadersSeen - Math.max(1, base?.leadersSeen ?? 0)),
    growthBytesPerSecond: Number.isFinite(grown / elapsedMs) ? 1000 * grown / elapsedMs : undefined,
  };
}
