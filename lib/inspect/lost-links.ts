// Links between voters that both ends call lost. Two followers send each other nothing, so they serve on without one.
import { type ClusterView, membersUp, type MemberView } from "../cluster/view.ts";
import type { Access } from "../discovery/access.ts";
import { sleep } from "../sys/time.ts";
import type { TimeLeft } from "./examine.ts";
import { sampleVitals } from "./vitals.ts";

/** A member that has just started dials its peers ten times a second. */
const SETTLE_MS = 1500;
const PAUSE_MS = 150;
const PAGE_MS = 500;

export type LostLink = [MemberView, MemberView];

/** A member whose metrics cannot be had counts as linked. */
export async function findLostLinks(view: ClusterView, access: Access, time: TimeLeft): Promise<LostLink[]> {
  const followers = membersUp(view).filter(({ id, learner }) => id !== view.leaderId && !learner);
  if (view.kine || followers.length < 2 || time.remainingMs < 2 * PAGE_MS) return [];
  const endsAt = performance.now() + Math.min(SETTLE_MS, time.remainingMs / 4);
  for (;; await sleep(PAUSE_MS, time.signal)) {
    const samples = await sampleVitals({ ...view, members: followers }, access, time.signal, PAGE_MS);
    const misses = (a: MemberView, b: MemberView): boolean => samples.get(a.id)?.peers.get(b.id)?.connected === false;
    const lost = followers.flatMap((a, index) =>
      followers.slice(index + 1).filter((b) => misses(a, b) && misses(b, a)).map((b): LostLink => [a, b])
    );
    if (lost.length === 0 || performance.now() >= endsAt) return lost;
  }
}
