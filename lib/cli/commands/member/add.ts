import { Operation } from "../../../coordination/operation.ts";
import { addMember, findAwaitedVoter, readNewcomer, saveAssignments } from "../../../members/add.ts";
import { leftBehind } from "../../../members/join.ts";
import { assignmentLines } from "../../../members/newcomer.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { toggle } from "../../flags.ts";
import { PipeClosed } from "../../output.ts";
import { additionFields, newcomerFlags, printChange } from "./shared.ts";

export default defineCommand({
  summary: "add a learner, and print the variables that start it",
  description: 'Start etcd with these variables and an empty data folder, then run "quorate member promote". ' +
    "A rerun prints the same.",
  args: [{ name: "NAME", help: "the new member's name" }],
  flags: {
    ...newcomerFlags,
    voter: toggle("add a voter, which counts against quorum until it starts"),
    allowOutage: toggle("with --voter: accept that a cluster of one stops until the new voter starts"),
    force: toggle("add although voters are down, or NOSPACE blocks the reservation; with --voter this risks quorum"),
  },
  examples: ["quorate member add cp4 --peer-urls https://10.0.0.4:2380 --env-file /etc/default/etcd"],
  timeoutMs: TIMEOUTS.change,
  async run(context, { args: [name], flags }) {
    const newcomer = await readNewcomer(name, flags);
    const cluster = await context.cluster();
    const awaited = flags.voter ? await findAwaitedVoter(cluster, newcomer) : undefined;
    if (awaited) context.log.warn(`cluster ${cluster.id} has no quorum until ${newcomer.name} starts`);
    const operation = awaited
      ? new Operation(cluster, context.reporting, flags.dryRun)
      : await context.startOperation("changing members", flags.dryRun);
    const addition = awaited ?? await addMember(operation, { ...flags, ...newcomer });
    const unfinished = (error: unknown): never => {
      throw addition.member ? leftBehind(error, operation, { ...addition.member, name: newcomer.name }) : error;
    };
    await saveAssignments(operation, flags.envFile, addition.assignments).catch(unfinished);
    printChange(context, operation, additionFields(addition, newcomer.name), assignmentLines(addition.assignments));
    // An etcd that is started without these lines founds a cluster of its own.
    if (flags.envFile === undefined) {
      await context.out.flush(context.signal).catch((error) => error instanceof PipeClosed || unfinished(error));
    }
  },
});
