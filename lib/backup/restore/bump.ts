// The revision at which a restored cluster starts. A client that has seen a higher one would wait in vain for changes.

/** etcd's own advice: more than a busy cluster writes in a week. */
export const USUAL_BUMP = 1_000_000_000;
// No cluster writes this fast. So each restore starts above every earlier one, even from an older snapshot.
const REVISIONS_PER_MS = 100;

export interface BumpFacts {
  /** The snapshot's. */
  revision: number;
  /** The highest that the cluster is known to have had since. */
  knownRevision: number;
  members: number;
  nowMs: number;
}

/** Several members must come to the same bump on their own machines, so only a lone one can go by the clock. */
export function chooseBump({ revision, knownRevision, members, nowMs }: BumpFacts): number {
  const usualWillDo = knownRevision < revision + USUAL_BUMP / 2;
  const byClock = nowMs * REVISIONS_PER_MS;
  if (members === 1 && byClock > Math.max(revision, knownRevision)) return byClock - revision;
  // Rounded, so that machines that know of slightly different revisions agree.
  return usualWillDo ? USUAL_BUMP : (Math.floor(knownRevision / USUAL_BUMP) + 2) * USUAL_BUMP - revision;
}

/** The one that several members have chosen, if they have since come from `revision` to `laterRevision`. */
export function bumpLeadingTo(revision: number, laterRevision: number): number {
  // Any other than the usual one is over one and a half times that.
  if (laterRevision < revision + 1.5 * USUAL_BUMP) return USUAL_BUMP;
  return Math.floor(laterRevision / USUAL_BUMP) * USUAL_BUMP - revision;
}
