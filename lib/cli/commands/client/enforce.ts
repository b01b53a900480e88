import { enforceClients } from "../../../node/commands/clients/enforce.ts";
import { defineCommand } from "../../command.ts";
import { dryRunFlag, toggle } from "../../flags.ts";
import { existingStore, ROLLING_MS, twoVotersFlag } from "../node/shared.ts";

export default defineCommand({
  summary: "turn etcd's authentication on, so that each client has only its own keys",
  description:
    "Run it on one node. Each member restarts in its turn. It refuses while a client that it knows of has no user.",
  flags: { allowOutage: twoVotersFlag, force: toggle("lock out the clients that have no user"), dryRun: dryRunFlag },
  examples: ["quorate client enforce --dry-run"],
  timeoutMs: ROLLING_MS,
  async run(context, { flags, flags: { dryRun } }) {
    const changed = await enforceClients(await existingStore(context), { ...flags, ...context.reporting });
    context.log.warn("the plain socket is root: whoever can open it can still read and write every key");
    const state = dryRun && changed ? "would be turned on" : `is on${changed ? "" : " already"}`;
    context.out.result({ changed, dryRun }, `etcd's authentication ${state}`);
  },
});
