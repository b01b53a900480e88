import { updateMember } from "../../../members/update.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { dryRunFlag, toggle } from "../../flags.ts";
import { chooseMember, memberArgument, selfFlag } from "../../member-argument.ts";
import { memberFields, newcomerFlags, printChange } from "./shared.ts";

export default defineCommand({
  summary: "change a member's peer URLs, if quorum survives a mistake in them",
  description: "Afterwards, restart that member's etcd at the new address. A managed node does all this by itself.",
  args: [memberArgument],
  flags: {
    self: selfFlag,
    peerUrls: newcomerFlags.peerUrls,
    dryRun: dryRunFlag,
    force: toggle("go on although the cluster has no quorum until the member can be reached there"),
  },
  examples: ["quorate member update cp2 --peer-urls https://10.0.1.2:2380"],
  timeoutMs: TIMEOUTS.change,
  async run(context, { args: [reference], flags }) {
    const choice = chooseMember(reference, flags.self);
    const operation = await context.startOperation("changing members", flags.dryRun);
    const member = await operation.lookUp(({ members }) => choice.require(members, operation.cluster.access));
    printChange(context, operation, { member: memberFields(await updateMember(operation, member, flags)) });
  },
});
