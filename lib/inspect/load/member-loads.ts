import type { Cluster } from "../../cluster/cluster.ts";
import type { ClusterView } from "../../cluster/view.ts";
import { memberStatuses } from "../status.ts";
import { sampleVitals, vitalsBetween, type VitalsSample } from "../vitals.ts";

// etcd measures every 30 s. A figure that outlasts that by much is of a link that it no longer measures.
const ROUND_TRIP_KEPT_MS = 35_000;

/** What could not be measured is null. */
export interface MemberLoad {
  id: string;
  name: string;
  role: string;
  up: boolean;
  lag: number | null;
  syncMs: number | null;
  commitMs: number | null;
  peerRoundTripMs: number | null;
}

export interface MembersSample {
  view: ClusterView;
  vitals: Map<string, VitalsSample>;
}

export async function sampleMembers(cluster: Cluster, signal: AbortSignal): Promise<MembersSample> {
  const view = await cluster.look({ signal });
  return { view, vitals: view.kine ? new Map() : await sampleVitals(view, cluster.access, signal) };
}

/** The members as of `last`, with their mean times since `first`. */
export function memberLoads(first: MembersSample, last: MembersSample): MemberLoad[] {
  const rounded = (ms: number | undefined): number | null => ms === undefined ? null : +ms.toFixed(2);
  return memberStatuses(last.view, undefined).map(({ id, name, role, up, lag }) => {
    const after = last.vitals.get(id);
    const vitals = after && vitalsBetween(first.vitals.get(id) ?? after, after);
    return {
      id,
      name,
      role,
      up,
      lag,
      syncMs: rounded(vitals?.syncMs),
      commitMs: rounded(vitals?.commitMs),
      peerRoundTripMs: rounded(vitals?.peerRoundTripMs),
    };
  });
}

/** For a live screen: each member keeps its last round trip until the next is due. */
export function keepingRoundTrips(): (members: MemberLoad[], nowMs: number) => MemberLoad[] {
  const kept = new Map<string, { ms: number; atMs: number }>();
  return (members: MemberLoad[], nowMs: number): MemberLoad[] =>
    members.map((member) => {
      const { id, peerRoundTripMs: ms } = member;
      if (ms !== null) kept.set(id, { ms, atMs: nowMs });
      const last = kept.get(id);
      return last && nowMs - last.atMs <= ROUND_TRIP_KEPT_MS ? { ...member, peerRoundTripMs: last.ms } : member;
    });
}
