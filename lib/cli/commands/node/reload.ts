import { printable } from "../../../core/text.ts";
import { reloadNode } from "../../../node/commands/reload.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { dryRunFlag } from "../../flags.ts";
import { existingStore } from "./shared.ts";

export default defineCommand({
  summary: "run the installed quorate in place of the node's process, and leave etcd running",
  description: "Run it after quorate's file has been replaced. It needs no turn. The proxy's clients on this machine " +
    "connect again. A file that cannot run the node is refused, and the old process goes on.",
  flags: { dryRun: dryRunFlag },
  examples: ["quorate node reload"],
  timeoutMs: TIMEOUTS.change,
  async run(context, { flags }) {
    const { dryRun } = flags;
    const store = await existingStore(context);
    const { name, state, quorate } = await reloadNode(store, { ...context.reporting, env: context.host.env, dryRun });
    const program = quorate!.path;
    context.out.result(
      { changed: true, dryRun, name, program, serving: state === "serving" },
      printable(`${name} ${dryRun ? "would run" : "now runs"} the installed ${program}`),
    );
  },
});
