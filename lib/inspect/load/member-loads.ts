import type { Cluster } from "../../cluster/cluster.ts";
import type { ClusterView } from "../../cluster/view.ts";
import { memberStatuses } from "../status.ts";
import { sampleVitals, vitalsBetween, type VitalsSample } from "../vitals.ts";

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
