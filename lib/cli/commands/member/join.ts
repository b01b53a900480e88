import { readNewcomer } from "../../../members/add.ts";
import { joinMember } from "../../../members/join.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { toggle } from "../../flags.ts";
import { additionFields, newcomerFlags, printChange, startHooks } from "./shared.ts";

export default defineCommand({
  summary: "add a learner, have CMD start it, and promote it",
  description: "CMD gets the ETCD_* variables, starts etcd in the background and exits 0. Without CMD the variables " +
    "are printed, and the command waits for you to start etcd. A rerun resumes.",
  args: [{ name: "NAME", help: "the new member's name" }],
  flags: { ...newcomerFlags, force: toggle("add although voters seem to be down; etcd may still refuse") },
  operatorCommand: "optional",
  examples: [
    "quorate member join cp4 --peer-urls https://10.0.0.4:2380 --env-file /etc/default/etcd -- systemctl start etcd",
  ],
  timeoutMs: TIMEOUTS.change,
  async run(context, { args: [name], flags, operatorCommand }) {
    const newcomer = await readNewcomer(name, flags);
    const operation = await context.startOperation("changing members", flags.dryRun);
    const addition = await joinMember(operation, { ...flags, ...newcomer, ...startHooks(context, operatorCommand) });
    printChange(context, operation, additionFields(addition, newcomer.name));
  },
});
