import { findSelf } from "../../../cluster/self.ts";
import { type Member, memberLabel, unmistakableId } from "../../../core/member.ts";
import { quote } from "../../../core/text.ts";
import { forgetReservation, removeMember } from "../../../members/remove.ts";
import type { Logger } from "../../../sys/log.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { allowFailingClientsFlag, dryRunFlag, toggle } from "../../flags.ts";
import { chooseMember, memberArgument, selfFlag } from "../../member-argument.ts";
import { harmlessOutageFlag, memberFields, printChange } from "./shared.ts";

export default defineCommand({
  summary: "remove a member, if quorum survives it",
  description: "A member that is up first loses its clients and its leadership. An absent hex ID, or --self with no " +
    "match, is success; an unknown name or URL may be a typing mistake, and is exit 6.",
  args: [memberArgument],
  flags: {
    self: selfFlag,
    live: toggle("the member may be up"),
    ifExists: toggle("an unknown name or URL is success"),
    dryRun: dryRunFlag,
    allowOutage: harmlessOutageFlag,
    allowFailingClients: allowFailingClientsFlag,
    force: toggle("remove a reserved member, or without a reservation under NOSPACE, or at the risk of losing quorum"),
  },
  examples: ["quorate member remove cp2", "quorate member remove --self --live"],
  timeoutMs: TIMEOUTS.change,
  async run(context, { args: [reference], flags }) {
    const choice = chooseMember(reference, flags.self);
    const operation = await context.startOperation("changing members", flags.dryRun);
    const id = unmistakableId(reference);
    const { access } = operation.cluster;
    const { member, members } = await operation.lookUp(async ({ members }) => ({
      members,
      member: await (flags.self || flags.ifExists || id ? choice.find : choice.require)(members, access),
    }));
    if (member) {
      const liveRemedy = "give --live to remove a running member";
      await removeMember(operation, member, { ...flags, command: "member remove", liveRemedy });
    } else {
      if (id) await forgetReservation(operation, id);
      if (flags.self) await warnOfUnnamed(members, context.log);
      context.log.info(flags.self ? "no member is on this node" : `${quote(reference)} is not in the list`);
    }
    printChange(context, operation, { member: memberFields(member) });
  },
});

/** Under k3s and RKE2, --self passes over a member that the name file does not name, and exit 0 would hide it. */
async function warnOfUnnamed(members: Member[], log: Logger): Promise<void> {
  for (const member of members) {
    if (!await findSelf([member], undefined)) continue;
    log.warn(
      `${memberLabel(member)} has this node's address but is not in its server/db/etcd/name, so it stays; ` +
        `to remove it, name it as ${member.id}`,
    );
  }
}
