import { AGAIN, type Cluster } from "../cluster/cluster.ts";
import { findSelf } from "../cluster/self.ts";
import type { ClusterView } from "../cluster/view.ts";
import { Operation } from "../coordination/operation.ts";
import { clearReservationOf } from "../coordination/reservation.ts";
import type { Removal } from "../coordination/take-out-plan.ts";
import { TakeOut, type TakeOutOptions } from "../coordination/take-out.ts";
import { DeadlinePassed, messageOf, QuorateError } from "../core/errors.ts";
import { type Member, memberLabel } from "../core/member.ts";
import { afterStopping } from "../core/quorum.ts";
import { isRancher } from "../discovery/access.ts";
import { stopCommands } from "../discovery/presets/k3s-steps.ts";
import { requestRemoval } from "../etcd/membership.ts";
import { type Logger, noProgress, rateLimited } from "../sys/log.ts";
import { rest, scope, tidyUp } from "../sys/time.ts";

// For `removeSelf`.
const ATTEMPT_MS = 60_000;
const FIRST_PAUSE_MS = 2000;
const LONGEST_PAUSE_MS = 60_000;
const REPEAT_WARNING_MS = 600_000;
const REMEDY = "it is removed once its etcd has stopped";

export interface RemovalOptions extends Omit<Removal, "act">, Pick<TakeOutOptions, "check"> {
  /** The command, as the reservation names it. */
  command: string;
  force: boolean;
  /** Runs before each request to remove. */
  beforeSending?: (view: ClusterView) => Promise<void>;
}

/** Returns once the member is no longer in the list. */
export async function removeMember(operation: Operation, member: Member, options: RemovalOptions): Promise<void> {
  const { cluster, log, dryRun } = operation;
  const { id } = member;
  const label = memberLabel(member);
  const { preset } = cluster.access;
  if (isRancher(preset) && options.command !== "proxy") {
    const risk = `a removed ${preset.name} server that restarts may rejoin, or found a second cluster`;
    const when = afterStopping(cluster.view.members, id).safe
      ? "first run"
      : "whose stop would cost the quorum until it is removed, run this at once afterwards";
    const then = options.command === "member replace" ? ["enable the unit again for the replacement"] : [];
    log.warn(`${risk}; on ${label}, ${when}: ${[...stopCommands(preset, "disable --now"), ...then].join("; ")}`);
  }
  const intent = { ...options, act: "remove", id } as const;
  await using takeOut = new TakeOut(operation, { member, operation: options.command }, intent, options);
  const { claimant } = takeOut;
  await operation.repeat<void>(async (view) => {
    const outcome = await takeOut.advance(view);
    if (outcome === AGAIN) return AGAIN;
    if (outcome.state !== "ready") return;
    if (dryRun) return operation.did("remove", `would remove ${label}`);
    await options.beforeSending?.(view);
    await operation.send(view, {
      step: "remove",
      what: `the removal of ${label}`,
      avoidId: id,
      passing: ["member not found"],
      call: (client, call) => requestRemoval(client, id, call),
    }, claimant.signal);
  }, { signal: claimant.signal });
  if (!claimant.reservation) await forgetReservation(operation, id);
  if (!dryRun && operation.steps.has("remove")) log.info(`removed ${label}`);
}

/** A removed member's reservation is void already, so failing to delete it does no harm. */
export async function forgetReservation({ cluster, dryRun }: Operation, id: string): Promise<void> {
  if (!dryRun) await tidyUp((signal) => clearReservationOf(cluster, id, signal));
}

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
      const operation = new Operation(cluster, { signal: attempt.signal, log, progress: noProgress }, false);
      return await removeOwnMember(operation);
    } catch (error) {
      if (signal.aborted) return;
      log.warn(`--remove-self will try again: ${messageOf(error)}`);
    }
    if (!await rest(pauseMs, signal)) return;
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
