import type { SnapshotRecord } from "./format/record.ts";
import { type Found, newestFirst } from "./inventory.ts";

/** The snapshots that share one `--keep`. */
export type Series = Pick<SnapshotRecord, "clusterId" | "node" | "base">;

export type Recorded = Found & { record: SnapshotRecord };

/**
 * Newest first. Only a record proves whose a file is, and only while it still fits the file. A date after `nowMs` shows
 * that a clock was wrong, then or now, so such a file takes its place among the others by its revision.
 */
export function inSeries(found: Found[], { clusterId, node, base }: Series, nowMs: number): Recorded[] {
  const own = found.filter((file): file is Recorded => {
    const { record, problem, name } = file;
    return !problem && record?.name === name && record.clusterId === clusterId && record.node === node &&
      record.base === base;
  }).sort(newestFirst);
  const series = own.filter(({ createdMs }) => createdMs <= nowMs);
  if (series.length === 0) return own;
  for (const file of own.filter(({ createdMs }) => createdMs > nowMs)) {
    const older = series.findIndex(({ record }) => record.revision < file.record.revision);
    series.splice(older < 0 ? series.length : older, 0, file);
  }
  return series;
}

/** A wiped cluster starts again at revision 1, and may keep its ID. `series` is newest first. */
export function signOfWipe(series: Recorded[], nowMs: number): string | undefined {
  const newest = series.find(({ createdMs }) => createdMs <= nowMs) ?? series[0];
  const higher = series.find(({ record }) => record.revision > newest.record.revision);
  if (!higher) return undefined;
  const [other, cause] = higher.createdMs > newest.createdMs
    ? [`${higher.name}, which is dated in the future,`, "a clock is wrong, or the cluster was wiped"]
    : [`the older ${higher.name}`, "the cluster may have been wiped"];
  return `the newest snapshot, ${newest.name}, has revision ${newest.record.revision}, but ${other} has ` +
    `${higher.record.revision}: ${cause}`;
}

/** All but the newest `keep` and the one that is known to be good, oldest first. */
export function surplus(series: Recorded[], keep: number, goodName: string): Recorded[] {
  return series.slice(keep).filter(({ name }) => name !== goodName).reverse();
}
