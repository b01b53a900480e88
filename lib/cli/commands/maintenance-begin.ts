import { findQuorum } from "../../cluster/observe.ts";
import { memberLabel } from "../../core/member.ts";
import { beginMaintenance } from "../../maintenance/begin.ts";
import { defineCommand, TIMEOUTS } from "../command.ts";
import { beginFlags, begunDocument } from "../maintenance-flags.ts";
import { chooseMember, memberArgument } from "../member-argument.ts";

export const command = defineCommand({
  summary: "get the right to stop one member",
  description: "Waits for the cluster's one reservation, checks quorum, and moves clients and leadership off the " +
    'member. Exit 0 means that you may stop it now. The reservation stands, across reboots, until "maintenance end".',
  args: [memberArgument],
  flags: beginFlags,
  examples: ['quorate maintenance begin --self --reason "new kernel" && systemctl reboot'],
  timeoutMs: TIMEOUTS.change,
  async run(context, { args, flags }) {
    const { signal, log, out } = context;
    const choice = chooseMember(args[0], flags.self);
    const cluster = await context.clusterToChange("maintenance");
    const view = await findQuorum(cluster, signal);
    const member = await choice.require(view.members, cluster.access);
    const begun = await beginMaintenance(cluster, view, member, { ...flags, signal, log, progress: out });
    out.result(
      {
        clusterId: view.clusterId,
        ...begunDocument(begun),
        reserved: begun.reservation !== undefined,
        dryRun: flags.dryRun,
      },
      `${memberLabel(member)} ${flags.dryRun ? "could be reserved" : "may be stopped now"}`,
    );
  },
});
