import type { SnapshotRecord } from "../format/record.ts";
import { type Found, newestFirst } from "../inventory.ts";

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
