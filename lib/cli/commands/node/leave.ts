import { printable } from "../../../core/text.ts";
import { leaveCluster } from "../../../node/commands/leave.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { dryRunFlag, toggle } from "../../flags.ts";
import { existingStore } from "./shared.ts";

export default defineCommand({
  summary: "remove this node's member safely, stop the node, and move its data aside",
  description: "The service is removed too. The token, the settings and the snapshots stay in the node's folder.",
  flags: {
    force: toggle("leave although the member is the last voter, or cannot be removed; this may cost quorum"),
    dryRun: dryRunFlag,
  },
  examples: ["quorate node leave"],
  timeoutMs: TIMEOUTS.change,
  async run(context, { flags }) {
    const { dryRun } = flags;
    const store = await existingStore(context);
    const { changed, aside = null } = await leaveCluster(store, {
      ...flags,
      ...context.reporting,
      env: context.host.env,
    });
    const state = !changed ? "has left already" : dryRun ? "would leave" : "has left";
    context.out.result(
      { changed, dryRun, aside },
      printable(`this node ${state}${aside ? `; its data is in ${aside}` : ""}`),
    );
  },
});
