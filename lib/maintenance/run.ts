import type { Cluster } from "../cluster/cluster.ts";
import type { MemberView } from "../cluster/view.ts";
import { Operation } from "../coordination/operation.ts";
import { warnStillReserved } from "../coordination/reservation.ts";
import { DeadlinePassed, QuorateError } from "../core/errors.ts";
import { clientEndpoints, memberLabel } from "../core/member.ts";
import type { EtcdClient } from "../etcd/client.ts";
import { RestartWitness } from "../etcd/restart-witness.ts";
import { beginMaintenance, type BeginOptions, type Begun } from "./begin.ts";
import { awaitCaughtUp, releaseUnlessRenewed } from "./end.ts";

export interface RunOptions extends BeginOptions {
  /** Whether the work restarts the member, so that the reservation must stand until that has been seen. */
  restarts: boolean;
}

/** Does `work` with the right to stop a member. Once it has begun, any failure leaves the reservation standing. */
export async function runMaintenance(
  operation: Operation,
  member: MemberView,
  options: RunOptions,
  work: () => Promise<void>,
): Promise<Begun> {
  const { cluster, signal, log } = operation;
  const { restarts } = options;
  if (restarts) ownClient(cluster, member);
  const begun = await beginMaintenance(operation, member, { ...options, running: true });
  if (operation.dryRun) return { ...begun, changed: true };
  const { reservation, member: before } = begun;
  try {
    using witness = restarts
      ? await RestartWitness.attach(ownClient(cluster, before), before.client === undefined, signal)
      : undefined;
    log.info(`${memberLabel(member)} may be stopped now; running the command`);
    await work();
    if (witness) await awaitRestart(witness, member, operation);
    await awaitCaughtUp(cluster, member, operation);
    if (reservation && !await releaseUnlessRenewed(cluster, reservation, signal)) {
      log.warn("the reservation had been released meanwhile, so another member may have been out at the same time");
    }
    return { ...begun, changed: true };
  } catch (error) {
    if (reservation) warnStillReserved(reservation, log);
    throw error;
  }
}

/** A connection through a proxy would say nothing about the member's process. */
function ownClient(cluster: Cluster, member: MemberView): EtcdClient {
  if (member.client && member.direct) return member.client;
  const [endpoint] = clientEndpoints(member);
  if (!member.client && endpoint) return cluster.clientAt(endpoint);
  const why = `${memberLabel(member)} does not answer at a client URL of its own, so its restart could not be seen`;
  throw new QuorateError("refused", `${why}; use "maintenance begin" and "end", or --no-restart`);
}

async function awaitRestart(
  witness: RestartWitness,
  member: MemberView,
  { cluster: { access }, log, signal }: Operation,
): Promise<void> {
  log.info(`waiting for ${memberLabel(member)} to restart and catch up`);
  try {
    await witness.restarted(signal);
  } catch (error) {
    if (!(error instanceof DeadlinePassed)) throw error;
    const hint = access.preset?.name === "rke2" ? " (RKE2's etcd outlives a restart of rke2-server)" : "";
    const what = witness.stopped
      ? "has stopped and is not back"
      : `has not restarted${hint}; if it need not, give --no-restart`;
    throw new QuorateError("unavailable", `${error.message}: ${memberLabel(member)} ${what}`);
  }
}
