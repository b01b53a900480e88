import { readNewcomer } from "../../../members/add.ts";
import { replaceMember } from "../../../members/replace.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { required, text, toggle } from "../../flags.ts";
import { chooseMember, memberArgument, selfFlag } from "../../member-argument.ts";
import { additionFields, harmlessOutageFlag, memberFields, newcomerFlags, printChange, startHooks } from "./shared.ts";

export default defineCommand({
  summary: "remove a dead member, then join its replacement",
  description: 'The second half is "quorate member join". A rerun resumes and never removes the replacement, so to ' +
    "reuse the old member's name or peer URL, give its hex ID as MEMBER.",
  args: [memberArgument],
  flags: {
    self: selfFlag,
    name: required(text("NAME", "the new member's name")),
    ...newcomerFlags,
    allowOutage: harmlessOutageFlag,
    force: toggle("replace a member that is up or reserved: there is one voter fewer until the new one has joined"),
  },
  operatorCommand: "optional",
  examples: [
    "quorate member replace cp2 --name cp4 --peer-urls https://10.0.0.4:2380 --env-file /etc/default/etcd -- systemctl start etcd",
  ],
  timeoutMs: TIMEOUTS.change,
  async run(context, { args: [reference], flags, operatorCommand }) {
    const choice = chooseMember(reference, flags.self);
    const newcomer = await readNewcomer(flags.name, flags);
    const operation = await context.startOperation("changing members", flags.dryRun);
    const outcome = await replaceMember(operation, {
      ...flags,
      ...newcomer,
      ...startHooks(context, operatorCommand),
      reference: reference?.trim() ?? "--self",
      find: (members) => choice.find(members, operation.cluster.access),
    });
    printChange(context, operation, {
      removed: memberFields(outcome.removed),
      ...additionFields(outcome, newcomer.name),
    });
  },
});
