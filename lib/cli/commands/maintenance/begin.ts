import { memberLabel } from "../../../core/member.ts";
import { beginMaintenance } from "../../../maintenance/begin.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { chooseMember, memberArgument } from "../../member-argument.ts";
import { beginFlags, begunDocument } from "./shared.ts";

export default defineCommand({
  summary: "get the right to stop one member",
  description: "Waits for the cluster's one reservation, checks quorum, and moves clients and leadership off the " +
    'member. Exit 0 means that you may stop it now. The reservation stands, across reboots, until "maintenance end".',
  args: [memberArgument],
  flags: beginFlags,
  examples: ['quorate maintenance begin --self --reason "new kernel" && systemctl reboot'],
  timeoutMs: TIMEOUTS.change,
  async run(context, { args, flags }) {
    const choice = chooseMember(args[0], flags.self);
    const operation = await context.startOperation("maintenance", flags.dryRun);
    const member = await choice.require(operation.cluster.view.members, operation.cluster.access);
    const begun = await beginMaintenance(operation, member, flags);
    context.out.result(
      { ...begunDocument(operation, begun), reserved: begun.reservation !== undefined, dryRun: flags.dryRun },
      `${memberLabel(member)} ${flags.dryRun ? "could be reserved" : "may be stopped now"}`,
    );
  },
});
