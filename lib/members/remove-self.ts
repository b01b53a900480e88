import type { Cluster } from "../cluster/cluster.ts";
import { findSelf } from "../cluster/self.ts";
import type { ClusterView } from "../cluster/view.ts";
import { Operation } from "../coordination/operation.ts";
import { DeadlinePassed, messageOf, QuorateError } from "../core/errors.ts";
import { memberLabel } from "../core/member.ts";
import { type Logger, noProgress, rateLimited } from "../sys/log.ts";
import { scope, sleepUnlessAborted } from "../sys/time.ts";
import { removeMember } from "./remove.ts";

const ATTEMPT_MS = 60_000;
const FIRST_PAUSE_MS = 2000;
const LONGEST_PAUSE_MS = 60_000;
const REPEAT_WARNING_MS = 600_000;
const REMEDY = "it is removed once its etcd has stopped";

/**
 * Removes the member that this node used to run, once it is down and quorum allows. Never rejects: it resolves when
 * there is no such member, or when the signal aborts.
 */
export async function removeSelf(connect: () => Cluster, options: { signal: AbortSignal; log: Logger }): Promise<void> {
  const { signal } = options;
  const log = rateLimited(options.log, 1, REPEAT_WARNING_MS);
  for (let pauseMs = FIRST_PAUSE_MS;; pauseMs = Math.min(2 * pauseMs, LONGEST_PAUSE_MS)) {
    try {
      using attempt = scope(signal, ATTEMPT_MS, () => new DeadlinePassed("this attempt took too long"));
      using cluster = connect();
      await cluster.open({ signal: attempt.signal });
      const operation = new Operation(cluster, { signal: attempt.signal, log, progress: noProgress });
      return await removeOwnMember(operation);
    } catch (error) {
      if (signal.aborted) return;
      log.warn(`--remove-self will try again: ${messageOf(error)}`);
    }
    if (!await sleepUnlessAborted(pauseMs, signal)) return;
  }
}

async function removeOwnMember(operation: Operation): Promise<void> {
  const { cluster, log } = operation;
  const { view } = cluster;
  const self = view.kine ? undefined : await findSelf(view.members, cluster.access.preset);
  if (!self) return log.info(`--remove-self: cluster ${view.clusterId} has no member on this node`);
  // Nobody watches this, so even a learner, or a voter that is cut off from its peers, is left alone while it runs.
  const check = ({ members }: ClusterView): void => {
    if (!members.some(({ id, client }) => id === self.id && client)) return;
    throw new QuorateError("refused", `${memberLabel(self)} is running; ${REMEDY}`);
  };
  await removeMember(operation, self, { command: "proxy", live: false, liveRemedy: REMEDY, force: false, check });
}
