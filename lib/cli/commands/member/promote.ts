import { NotYet } from "../../../cluster/cluster.ts";
import { isKind, messageOf } from "../../../core/errors.ts";
import { unmistakableId } from "../../../core/member.ts";
import { promoteMember } from "../../../members/promote.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { dryRunFlag, toggle } from "../../flags.ts";
import { chooseMember, memberArgument, selfFlag } from "../../member-argument.ts";
import { memberFields, printChange } from "./shared.ts";

export default defineCommand({
  summary: "wait for a learner to start and catch up, then make it a voter",
  args: [memberArgument],
  flags: {
    self: selfFlag,
    dryRun: dryRunFlag,
    force: toggle("promote a learner that cannot be reached from here; if it is not running, this risks quorum"),
  },
  examples: ["quorate member promote cp4"],
  timeoutMs: TIMEOUTS.change,
  async run(context, { args: [reference], flags }) {
    const choice = chooseMember(reference, flags.self);
    const operation = await context.startOperation("changing members", flags.dryRun);
    const { id } = await operation.lookUp(async ({ members }) => {
      try {
        return await choice.require(members, operation.cluster.access);
      } catch (error) {
        // etcd learns a member's name and client URLs only when it starts.
        const nameless = members.find(({ started }) => !started);
        if (!nameless || !isKind(error, "not-found") || unmistakableId(reference)) throw error;
        if (flags.dryRun) return nameless;
        operation.once.info(`waiting for ${nameless.id} to start, and tell its name`);
        throw new NotYet("unavailable", `${nameless.id} has not started, and ${messageOf(error)}`);
      }
    });
    const member = await promoteMember(operation, id, { force: flags.force, awaitUp: false });
    printChange(context, operation, { member: memberFields(member) });
  },
});
