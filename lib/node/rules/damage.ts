// When a member's data counts as damaged, and when its node may replace it unasked.
import { majority } from "../../core/quorum.ts";
import { formatDuration, formatSize } from "../../core/units.ts";
import type { DataHash } from "../../etcd/maintenance.ts";
import { lastRepairMs, type SavedState } from "./state.ts";

/** etcd must end with a sign of damage, or be outvoted, this many times in a row. */
export const PROOFS_OF_DAMAGE = 2;
const HEAL_EVERY_MS = 86_400_000;
/** Two log files of 64 MB, and some to spare. */
const LOG_BYTES = 150e6;

// The words of etcd 3.4 to 3.7, of raft and of bbolt.
const SIGNS = [
  /crc mismatch|(?<![\w/])(wal|walpb|snap): |cannot be repaired|failed to (repair|parse) WAL|max entry size limit/i,
  /raft log corrupted|is out of (range|bound) (\[|lastindex)|missing log entry|conflict with committed entry/,
  /failed to recover (v3 backend|store from)|failed to find database snapshot|does not match with snapshot/,
  /database file .* is missing|invalid database|checksum error|file size too small|invalid page type|freepages: /,
  /failed to unmarshal (mvccpb|lease|member|'authpb)|failed to find revision pair|failed to tombstone/,
];
// Fresh data would meet the same.
const OTHER_CAUSES =
  /no space left|quota exceeded|permission denied|not permitted|read-only file|\block|too many open|allocate/i;

/** `failure` has etcd's last words. */
export function isSignOfDamage(failure: string): boolean {
  return SIGNS.some((sign) => sign.test(failure)) && !hasOtherCause(failure);
}

export function hasOtherCause(failure: string): boolean {
  return OTHER_CAUSES.test(failure);
}

export interface Vote {
  own: DataHash & { id: string };
  /** The other voters' hashes, as far as they are known. */
  others: (DataHash & { id: string })[];
  voters: number;
  leaderId?: string;
}

/** Only hashes of the same revisions count. "split" is a difference that no majority settles. */
export function judgeVote({ own, others, voters, leaderId }: Vote): "sound" | "outvoted" | "split" | "open" {
  const alike = others.filter((other) =>
    other.revision === own.revision && other.compactRevision === own.compactRevision
  );
  const groups = Map.groupBy([own, ...alike], ({ hash }) => hash);
  const winners = [...groups.values()].find((group) => group.length >= majority(voters));
  if (winners?.includes(own)) return "sound";
  // The fresh data would come from the leader. If that is this member, one of the others follows it.
  if (winners && [own, ...winners].some(({ id }) => id === leaderId)) return "outvoted";
  return groups.size > 1 ? "split" : "open";
}

export function describeLackOfRoom(freeBytes: number, databaseBytes: number): string | undefined {
  const needed = databaseBytes + LOG_BYTES;
  if (freeBytes >= needed) return undefined;
  return `etcd's disk has ${formatSize(freeBytes)} free, and a fresh copy of the data needs ${formatSize(needed)}`;
}

/** Damage that comes back so soon is the machine's, and each copy that is put aside takes room. */
export function describeRecentHealing(state: SavedState, nowMs: number): string | undefined {
  const agoMs = nowMs - lastRepairMs(state, "data");
  if (Math.abs(agoMs) >= HEAL_EVERY_MS) return undefined;
  return `it was replaced ${formatDuration(Math.max(0, agoMs))} ago already, so check this machine's disk and memory`;
}
