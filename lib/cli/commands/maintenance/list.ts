import { membersUp } from "../../../cluster/view.ts";
import { readReservation } from "../../../coordination/reservation.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";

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
    const document = { clusterId: view.clusterId, localView: !view.quorum };
    if (!found) {
      context.log.info("no member is reserved");
      return context.out.result({ ...document, reservations: [] }, []);
    }
    const { memberId = null, memberName, operation, holder, reason, since, drain, lease } = found;
    const held = { memberId, memberName, operation, holder, reason, since, drain, leased: lease !== undefined };
    const row = [memberId ?? "-", memberName || "-", operation, holder, since, reason || "-"];
    context.out.result(
      { ...document, reservations: [held] },
      context.out.table(["ID", "NAME", "FOR", "HOLDER", "SINCE", "REASON"], [row]),
    );
  },
});
