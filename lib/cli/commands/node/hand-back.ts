import { printable } from "../../../core/text.ts";
import { handBack } from "../../../node/commands/take-over/hand-back.ts";
import { defineCommand } from "../../command.ts";
import { dryRunFlag, toggle } from "../../flags.ts";
import { ROLLING_MS, storeOf, switchFlags } from "./shared.ts";

export default defineCommand({
  summary: "undo a take-over: give etcd back to its old unit, with one restart in its turn",
  description: "The old unit starts on the present data. The node's service and settings go, and its snapshots stay. " +
    "It refuses once the member's addresses, folders or version, or the cluster's CA, have changed.",
  flags: {
    ...switchFlags,
    force: toggle("go back although the old unit's files, or the node's --etcd-arg, have changed"),
    dryRun: dryRunFlag,
  },
  examples: ["quorate node hand-back"],
  timeoutMs: ROLLING_MS,
  async run(context, { flags }) {
    const [{ dryRun }, { env, program }] = [flags, context.host];
    const options = { ...flags, ...context.reporting, env, program, patienceMs: flags.giveUpAfter };
    const { changed, unit = null } = await handBack(await storeOf(context), options);
    const state = !changed ? "no node runs etcd here" : `${unit} ${dryRun ? "would run" : "runs"} etcd again`;
    context.out.result({ changed, dryRun, unit }, printable(state));
  },
});
