import { defineCommand, TIMEOUTS } from "../../command.ts";
import { chooseMember, memberArgument, selfFlag } from "../../member-argument.ts";

export default defineCommand({
  summary: "print a member's hex ID",
  args: [memberArgument],
  flags: { self: selfFlag },
  examples: ["quorate member id node-2", "quorate member id --self"],
  timeoutMs: TIMEOUTS.look,
  async run(context, { args, flags }) {
    const choice = chooseMember(args[0], flags.self);
    const view = await context.listedMembers();
    const { id, name } = await choice.require(view.members, (await context.cluster()).access);
    context.out.result({ clusterId: view.clusterId, localView: !view.quorum, id, name }, id);
  },
});
