import { AGAIN } from "../cluster/cluster.ts";
import type { ClusterView } from "../cluster/view.ts";
import type { Operation } from "../coordination/operation.ts";
import { clearReservationOf } from "../coordination/reservation.ts";
import type { Removal } from "../coordination/take-out-plan.ts";
import { TakeOut, type TakeOutOptions } from "../coordination/take-out.ts";
import { type Member, memberLabel } from "../core/member.ts";
import { afterStopping } from "../core/quorum.ts";
import { isRancher } from "../discovery/access.ts";
import { stopCommands } from "../discovery/presets/k3s-steps.ts";
import { requestRemoval } from "../etcd/membership.ts";
import { tidyUp } from "../sys/time.ts";

export interface RemovalOptions extends Omit<Removal, "act">, Pick<TakeOutOptions, "check"> {
  /** The command, as the reservation names it. */
  command: string;
  force: boolean;
  noForceFlag?: boolean;
  allowFailingClients?: boolean;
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
