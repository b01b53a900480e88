import { observe } from "../../cluster/observe.ts";
import { readReservation } from "../../cluster/reservation.ts";
import { membersUp, refuseKine, requireList } from "../../cluster/view.ts";
import { defineCommand, TIMEOUTS } from "../command.ts";
import { reservationDocument } from "../maintenance-flags.ts";
import { table } from "../output.ts";

export const command = defineCommand({
  summary: "show who holds the reservation",
  flags: {},
  examples: ["quorate maintenance list --json"],
  timeoutMs: TIMEOUTS.look,
  async run(context) {
    const { signal } = context;
    const cluster = await context.cluster();
    const seen = await observe(cluster, { signal, listOnly: true, until: (view) => view.quorum });
    const view = requireList(seen, cluster.pinnedId);
    refuseKine(view, "support for maintenance");
    if (!view.quorum) context.log.warn("the cluster has no quorum, so this is one member's local view");
    const client = (membersUp(view)[0] ?? view.members.find((member) => member.client && member.list))?.client;
    const found = client && await readReservation(client, view, { signal, serializable: !view.quorum });
    const reservations = found ? [found] : [];
    if (!found) context.log.info("no member is reserved");
    const rows = reservations.map((held) => [
      held.memberId ?? "-",
      held.memberName || "-",
      held.operation,
      held.holder,
      held.since,
      held.reason || "-",
    ]);
    context.out.result(
      { clusterId: view.clusterId, localView: !view.quorum, reservations: reservations.map(reservationDocument) },
      found ? table(["ID", "NAME", "FOR", "HOLDER", "SINCE", "REASON"], rows) : [],
    );
  },
});
