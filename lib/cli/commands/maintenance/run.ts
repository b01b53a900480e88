import { memberLabel } from "../../../core/member.ts";
import { runMaintenance } from "../../../maintenance/run.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { toggle } from "../../flags.ts";
import { chooseMember, memberArgument } from "../../member-argument.ts";
import { beginFlags, begunDocument } from "./shared.ts";

export default defineCommand({
  summary: "run CMD with the right to stop one member",
  description:
    "Begins maintenance, runs CMD, and ends it once the member has restarted and caught up. CMD may return " +
    "before the member has stopped. If CMD fails, a signal comes or the member stays away, the reservation stands.",
  args: [memberArgument],
  flags: { ...beginFlags, noRestart: toggle("CMD does not restart the member, so do not wait to see that") },
  operatorCommand: "required",
  examples: ["quorate maintenance run --self -- systemctl restart etcd"],
  timeoutMs: TIMEOUTS.change,
  async run(context, { args, flags, operatorCommand }) {
    const choice = chooseMember(args[0], flags.self);
    const operation = await context.startOperation("maintenance", flags.dryRun);
    const member = await choice.require(operation.cluster.view.members, operation.cluster.access);
    const options = { ...flags, restarts: !flags.noRestart };
    const done = await runMaintenance(operation, member, options, () => context.runOperatorCommand(operatorCommand));
    context.out.result(
      { ...begunDocument(operation, done), dryRun: flags.dryRun },
      flags.dryRun ? `${memberLabel(member)} could be reserved` : `the maintenance of ${memberLabel(member)} is done`,
    );
  },
});
