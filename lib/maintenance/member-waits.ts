import type { Cluster } from "../cluster/cluster.ts";
import { observeQuorum } from "../cluster/observe.ts";
import type { ClusterView } from "../cluster/view.ts";
import { isKind, QuorateError } from "../core/errors.ts";
import { type Member, memberLabel } from "../core/member.ts";
import type { Reporting } from "../sys/progress.ts";
import { retry } from "../sys/retry.ts";
import { memberIn, seemsDefragmenting } from "./stop-check.ts";

class StillBusy extends QuorateError {}

const passing = (error: unknown): boolean => isKind(error, "unavailable");

/**
 * Waits, through any outage, until the member serves and has caught up. A voter's quorum read proves both. A learner
 * must reach the index that the others had when the wait began.
 */
export function awaitCaughtUp(cluster: Cluster, member: Member, { signal, progress }: Reporting): Promise<ClusterView> {
  let wantedIndex: number | undefined;
  const until = (view: ClusterView): boolean =>
    view.members.some(({ id, up, direct, status }) => id === member.id && up && direct && status !== undefined);
  return retry(async () => {
    progress.show(`waiting for ${memberLabel(member)} to serve and catch up`);
    const view = await observeQuorum(cluster, { signal, until });
    const { up, learner, status, problem } = memberIn(view, member);
    wantedIndex ??= Math.max(1, ...view.members.map((other) => other.status?.raftAppliedIndex ?? 0));
    const follows = status?.leaderId !== undefined && status.raftAppliedIndex >= wantedIndex;
    if (learner ? follows : up) return view;
    throw new QuorateError("unavailable", `${memberLabel(member)} is not back: ${problem ?? "it has not caught up"}`);
  }, { signal, when: passing, capMs: 250 });
}

/**
 * A fresh view in which no member, other than `exceptId`, is defragmenting. The command that started that may have
 * been killed or timed out, and lost its reservation, but the work goes on inside etcd.
 */
export function observeSettled(
  cluster: Cluster,
  { signal, log }: Reporting,
  { force, exceptId }: { force: boolean; exceptId?: string },
): Promise<ClusterView> {
  let announced = false;
  return retry(async () => {
    const view = await observeQuorum(cluster, { signal });
    const busy = view.members.find((member) => member.id !== exceptId && seemsDefragmenting(member));
    if (!busy || force) return view;
    const message = `${
      memberLabel(busy)
    } gives no status, and is probably still being defragmented (--force goes on anyway)`;
    if (!announced) log.info(`waiting: ${message}`);
    announced = true;
    throw new StillBusy("refused", message);
  }, { signal, when: (error) => passing(error) || error instanceof StillBusy, capMs: 500 });
}
