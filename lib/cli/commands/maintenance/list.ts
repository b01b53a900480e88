import { membersUp } from "../../../cluster/view.ts";
import { readReservation } from "../../../coordination/reservation.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { reservationDocument } from "./shared.ts";

export default defineCommand({
  summary: "show who holds the reservation",
  flags: {},
  examples: ["quorate maintenance list --json"],
  timeoutMs: TIMEOUTS.look,
  async run(context) {
    const { signal } = context;
    const view = await context.listedMembers("support for maintenance");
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
      found ? context.out.table(["ID", "NAME", "FOR", "HOLDER", "SINCE", "REASON"], rows) : [],
    );
  },
});
