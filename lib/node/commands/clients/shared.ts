// What the commands that change clients have in common.
import type { AGAIN } from "../../../cluster/cluster.ts";
import { type ListedView, refuseKine } from "../../../cluster/view.ts";
import { Operation } from "../../../coordination/operation.ts";
import { QuorateError } from "../../../core/errors.ts";
import { voterCount } from "../../../core/quorum.ts";
import type { Reporting } from "../../../sys/log.ts";
import { connectAsNode } from "../../pki/access.ts";
import type { HeldAuthority } from "../../pki/held-authority.ts";
import type { Authority } from "../../rules/authority.ts";
import { nodesBehind, TWO_VOTERS } from "../../rules/rotation.ts";
import type { NodeStore } from "../../state/store.ts";

/** `lacking` ends the refusal on kine: "way to tell the nodes of a new CA". */
export async function startOnNode(
  store: NodeStore,
  lacking: string,
  options: Reporting & { dryRun: boolean },
): Promise<{ operation: Operation } & Disposable> {
  using held = new DisposableStack();
  const cluster = held.use(await connectAsNode(store, options));
  if (!cluster) throw new QuorateError("unavailable", 'this node has no cluster yet; see "quorate node status"');
  refuseKine(await cluster.open(), lacking);
  const open = held.move();
  return { operation: new Operation(cluster, options, options.dryRun), [Symbol.dispose]: () => open.dispose() };
}

export function refuseGivenFiles({ given }: Authority): void {
  if (!given) return;
  throw new QuorateError(
    "refused",
    'the nodes do not sign this cluster\'s certificates; first run "quorate cert rotate-ca", after which ' +
      '"quorate node hand-back" is no longer possible',
  );
}

export function requireOutageAccepted({ members }: ListedView, allowOutage: boolean): void {
  if (voterCount(members) === 2 && !allowOutage) throw new QuorateError("refused", TWO_VOTERS);
}

/** Ends the round, unless every member has restarted on this authority. `why` ends "for cp1 to restart, …". */
export async function awaitRestarts(
  operation: Operation,
  view: ListedView,
  { authority, entries, store }: HeldAuthority,
  { allowOutage, why }: { allowOutage: boolean; why: string },
): Promise<typeof AGAIN | undefined> {
  const { members } = nodesBehind(view.members, entries, authority.generation);
  if (members.length === 0) return undefined;
  if (voterCount(view.members) === 2 && !authority.outageAccepted) {
    requireOutageAccepted(view, allowOutage);
    return await store({ ...authority, outageAccepted: true });
  }
  return operation.stopAt({
    step: "wait",
    kind: "unavailable",
    why: `for ${members.join(", ")} to restart in turn, ${why}`,
  });
}
