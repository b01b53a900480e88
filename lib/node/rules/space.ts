// When a node defragments its member, and when it cures NOSPACE, unasked.
import { knownFaults } from "../../core/etcd-version.ts";
import { formatSize } from "../../core/units.ts";
import type { Thresholds } from "../../maintenance/defrag-plan.ts";

const USUAL_PERCENT = 50;
/** A file that is mostly in use nears its quota again and again, and etcd reuses its free pages. */
const MIN_GAP_MS = 3600_000;
/** Shares of the quota. */
const SHARES = { near: 0.8, worthwhile: 0.1, roomy: 0.7, full: 0.85 };

/** Between the usual rounds, only a file that nears its quota is defragmented. */
export function defragThresholds(
  facts: { due: boolean; lastAgoMs: number; wastedBytes: number; sizeBytes: number; quotaBytes: number },
): Thresholds | undefined {
  const { due, wastedBytes, sizeBytes, quotaBytes } = facts;
  const rested = Math.abs(facts.lastAgoMs) >= MIN_GAP_MS;
  if (rested && sizeBytes > SHARES.near * quotaBytes) return { percent: 0, bytes: SHARES.worthwhile * quotaBytes };
  return due ? { percent: USUAL_PERCENT, bytes: wastedBytes } : undefined;
}

/** `versions` are those of the members that would be defragmented. */
export function whyNotDefragment(voters: number, versions: string[]): string | undefined {
  if (voters === 2) return "with 2 voters, the cluster would serve nobody meanwhile";
  return versions.map((version) => knownFaults(version, "defrag")?.message).find(Boolean);
}

export function isCrowded(inUseBytes: number, quotaBytes: number): boolean {
  return inUseBytes > SHARES.roomy * quotaBytes;
}

/** For a database that is crowded. History is given up only where that ends the alarm. */
export function whyNotCompact(facts: { compacts: boolean; liveBytes: number; quotaBytes: number }): string | undefined {
  if (facts.liveBytes > SHARES.full * facts.quotaBytes) {
    return `live data fills the database (${formatSize(facts.liveBytes)} of ${formatSize(facts.quotaBytes)})`;
  }
  return facts.compacts ? undefined : "history fills the database, and --compact-interval is 0";
}

/** Each step gives up the older half of the history. Nothing, once none is left. */
export function nextCompaction({ oldest, current }: { oldest: number; current: number }): number | undefined {
  return oldest < current ? Math.ceil((oldest + current) / 2) : undefined;
}
