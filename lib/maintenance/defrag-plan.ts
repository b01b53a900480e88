import type { ClusterView, MemberView } from "../cluster/view.ts";
import { QuorateError } from "../core/errors.ts";
import { quote } from "../core/text.ts";
import { type Sizes, wastedBytes } from "../etcd/status.ts";

/** A member is defragmented if it wastes at least both. */
export interface Thresholds {
  percent: number;
  bytes: number;
}

/** Reads `30` or `30%`. */
export function parsePercent(text: string): number {
  const percent = Number(/^(\d{1,3}(?:\.\d{1,6})?) ?%?$/.exec(text.trim())?.[1]);
  if (!(percent <= 100)) throw new QuorateError("usage", `${quote(text)} is not a percentage from 0 to 100`);
  return percent;
}

function isWasteful(sizes: Sizes, thresholds: Thresholds): boolean {
  const wasted = wastedBytes(sizes);
  return wasted >= thresholds.bytes && wasted * 100 >= thresholds.percent * sizes.dbSizeBytes;
}

/**
 * The members among `pendingIds` that may need it, in the order to take them: followers, those that gave no status
 * (another run may be at work on them), and the leader last, so that it hands over only once.
 */
export function defragOrder(view: ClusterView, pendingIds: string[], thresholds: Thresholds): MemberView[] {
  const rank = ({ id, status }: MemberView): number => id === view.leaderId ? 2 : status ? 0 : 1;
  return view.members
    .filter(({ id, status }) => pendingIds.includes(id) && (!status || isWasteful(status, thresholds)))
    .sort((a, b) => rank(a) - rank(b));
}
