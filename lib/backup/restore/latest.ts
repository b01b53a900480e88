import { QuorateError } from "../../core/errors.ts";
import type { Found } from "../inventory.ts";
import { inSeries, signOfWipe } from "../save/retention.ts";

export interface Latest {
  name: string;
  /** Why the newest may not be the one that is wanted, and how to choose. */
  doubt?: string;
}

/** `found` is newest first. With `clusterId`, only snapshots whose record names that cluster count. */
export function chooseLatest(found: Found[], location: string, clusterId: string | undefined): Latest {
  const candidates = found.filter(({ record }) => clusterId === undefined || record?.clusterId === clusterId);
  if (candidates.length === 0) {
    const whose = clusterId === undefined ? "" : ` of cluster ${clusterId}`;
    throw new QuorateError("not-found", `${location} holds no snapshot${whose}`);
  }
  const [{ name }] = candidates;
  const clusters = new Set(candidates.flatMap((file) => file.record?.clusterId ?? []));
  if (clusters.size > 1) {
    const doubt = `${location} holds snapshots of the clusters ${[...clusters].join(" and ")}, newest first`;
    return { name, doubt: `${doubt}; give --cluster-id, or name the snapshot` };
  }
  // Nodes' clocks differ, so revisions are compared within each series only.
  const series = new Map(candidates.flatMap(({ record }) => record ? [[`${record.base}/${record.node}`, record]] : []));
  const wipe = [...series.values()].map((record) => signOfWipe(inSeries(candidates, record))).find(Boolean);
  return { name, doubt: wipe && `${wipe}; name the snapshot` };
}
