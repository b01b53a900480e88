import { refuseKine } from "../../../cluster/view.ts";
import { memberLabel } from "../../../core/member.ts";
import { endMaintenance, unlistedSubject } from "../../../maintenance/end.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { toggle } from "../../flags.ts";
import { chooseMember, memberArgument, selfFlag } from "../../member-argument.ts";
import { holderFlag } from "./shared.ts";

export default defineCommand({
  summary: "wait until a member is back, and release its reservation",
  description: "Safe to run at every boot: it waits for the cluster to answer, and with no reservation it is exit 0.",
  args: [memberArgument],
  flags: {
    self: selfFlag,
    holder: holderFlag,
    force: toggle("release at once, whoever holds it; another member may then be stopped while this one is away"),
    dryRun: toggle("say whether it would be released now, and change nothing"),
  },
  examples: ["quorate maintenance end --self"],
  timeoutMs: TIMEOUTS.change,
  async run(context, { args, flags }) {
    const { log, out } = context;
    const choice = chooseMember(args[0], flags.self);
    const cluster = await context.cluster();
    // At boot the only endpoint may be the member that is still starting.
    const view = await cluster.until((view) => view, { listOnly: true, enough: ({ quorum }) => quorum });
    refuseKine(view, "support for maintenance");
    log.info(cluster.describe());
    const member = await choice.find(view.members, cluster.access) ??
      await unlistedSubject(cluster, choice.reference) ??
      await choice.require(view.members, cluster.access);
    const changed = await endMaintenance(cluster, member, { ...flags, ...context.reporting });
    const state = !changed ? "is not reserved for maintenance" : flags.dryRun ? "would be released" : "is released";
    out.result(
      { clusterId: view.clusterId, member: { id: member.id, name: member.name }, changed, dryRun: flags.dryRun },
      `${memberLabel(member)} ${state}`,
    );
  },
});
