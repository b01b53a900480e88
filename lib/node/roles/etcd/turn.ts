// A node's turn to stop its own member.
import type { Cluster } from "../../../cluster/cluster.ts";
import { MAINTENANCE } from "../../../coordination/records.ts";
import { nodeHolder, readStoredReservation, releaseReservation } from "../../../coordination/reservation.ts";
import { TakeOut } from "../../../coordination/take-out.ts";
import { messageOf } from "../../../core/errors.ts";
import type { Member } from "../../../core/member.ts";
import { beginMaintenance } from "../../../maintenance/begin.ts";
import { bootId } from "../../../sys/boot.ts";
import { abortable, scope } from "../../../sys/time.ts";
import type { Neighbour } from "../../rules/start.ts";
import { acceptsOutage, requireOthersAvailable, triesForTurn } from "../../rules/turn.ts";
import { greetOthers } from "../../peers/survey.ts";
import type { LocalNode } from "../../local/local-node.ts";
import { nodeOperation, withTimeout } from "../session.ts";

/** How long a node that is told to stop tries for its turn. */
export const GENTLE_STOP_MS = 10_000;

export interface TurnOptions {
  reason: string;
  allowOutage: boolean;
  /** Clients that fail their handshakes are no obstacle. */
  allowFailingClients: boolean;
  /** Only a restart can raise the quota. Absent where the operator has no way to ask for it. */
  despiteNospace?: boolean;
}

/** The reservation stands until `endOwnTurn`, even if the node dies meanwhile. */
export async function takeOwnTurn(
  node: LocalNode,
  member: Member,
  options: TurnOptions,
  signal: AbortSignal,
): Promise<void> {
  const others = options.despiteNospace ? await announceRestart(node, signal) : [];
  using cluster = node.connect(signal);
  const operation = await nodeOperation(node, cluster, "waiting", signal);
  await beginMaintenance(operation, member, {
    ...options,
    holder: nodeHolder(member.id),
    allowOutage: acceptsOutage(cluster.view.members, options.allowOutage),
    checkUnreserved: (view) => requireOthersAvailable(view.members, member, others),
    force: false,
    noForceFlag: true,
  });
}

/**
 * NOSPACE lets no reservation be written, so the nodes keep each other out by what they promise. Each stops being
 * available before it asks the others, so of two that try at once, one at least sees the other.
 */
async function announceRestart(node: LocalNode, signal: AbortSignal): Promise<Neighbour[]> {
  node.available = false;
  await node.report("waiting", "for its turn");
  return await greetOthers(node, signal);
}

/** It also ends one that this machine has taken for a reboot, which has happened by now. */
export async function endOwnTurn(cluster: Cluster, member: Member, signal: AbortSignal): Promise<void> {
  const reservation = await readStoredReservation(cluster.anyClient(), { signal });
  const { holder, memberId, boot } = reservation ?? {};
  const rebooted = memberId === member.id && holder === Deno.hostname() && boot !== undefined &&
    boot !== (bootId() ?? boot);
  if (reservation && (holder === nodeHolder(member.id) || rebooted)) {
    await releaseReservation(cluster, reservation, signal);
  }
}

/** Drains the member and hands over if that can be done in time, and then stops it in any case. */
export async function stopGently(node: LocalNode, member: Member, stop: () => Promise<void>): Promise<void> {
  // The lease must last until etcd has stopped, which may be after the limit.
  using life = scope(undefined);
  using limit = withTimeout(life.signal, GENTLE_STOP_MS);
  using cluster = node.connect(life.signal);
  await using held = new AsyncDisposableStack();
  try {
    const { members, quorum } = await cluster.openList({ signal: limit.signal });
    const reserved = quorum ? await readStoredReservation(cluster.anyClient(), { signal: limit.signal }) : undefined;
    if (quorum && triesForTurn(members, member, reserved?.memberId)) {
      const operation = await abortable(nodeOperation(node, cluster, undefined, life.signal), limit.signal);
      const claim = { member, operation: MAINTENANCE, reason: "the node is stopping" };
      const takeOut = held.use(
        new TakeOut(operation, claim, {
          act: "stop",
          id: member.id,
          allowOutage: false,
          allowFailingClients: true,
          force: false,
          noForceFlag: true,
        }),
      );
      await operation.repeat((view) => takeOut.advance(view, limit.signal), { signal: limit.signal });
    }
  } catch (error) {
    node.log.warn(`stopping without its turn: ${messageOf(error)}`);
  }
  await stop();
}
