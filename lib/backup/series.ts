import { QuorateError } from "../core/errors.ts";
import type { SnapshotRecord } from "./format/record.ts";
import { type Found, newestFirst } from "./inventory.ts";

/** The snapshots that share one `--keep`. */
export type Series = Pick<SnapshotRecord, "clusterId" | "node" | "base">;

export type Recorded = Found & { record: SnapshotRecord };

/** Newest first. Only a record proves whose a file is, and only while it still fits the file. */
export function inSeries(found: Found[], { clusterId, node, base }: Series): Recorded[] {
  return found.filter((file): file is Recorded => {
    const { record, problem, name } = file;
    return !problem && record?.name === name && record.clusterId === clusterId && record.node === node &&
      record.base === base;
  }).sort(newestFirst);
}

/** A wiped cluster starts again at revision 1, and may keep its ID. `series` is newest first. */
export function signOfWipe([newest, ...older]: Recorded[]): string | undefined {
  const higher = older.find(({ record }) => record.revision > newest.record.revision);
  return higher && `the newest snapshot, ${newest.name}, has revision ${newest.record.revision}, but the older ` +
      `${higher.name} has ${higher.record.revision}: the cluster may have been wiped`;
}

/** All but the newest `keep` and the one that is known to be good, oldest first. */
export function surplus(series: Recorded[], keep: number, goodName: string): Recorded[] {
  return series.slice(keep).filter(({ name }) => name !== goodName).reverse();
}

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
