import { removeClient } from "../../../node/commands/clients/remove.ts";
import { parseClientName } from "../../../node/rules/clients.ts";
import { defineCommand } from "../../command.ts";
import { dryRunFlag, toggle } from "../../flags.ts";
import { existingStore, ROLLING_MS, twoVotersFlag } from "../node/shared.ts";

export default defineCommand({
  summary: "cut a client off: delete its user, and revoke its certificates on every member",
  description: "Run it on one node. Each member restarts in its turn, which ends the client's open connections. The " +
    "client's keys stay in etcd.",
  args: [{ name: "NAME", help: 'as "quorate client list" shows it' }],
  flags: {
    allowOutage: twoVotersFlag,
    force: toggle("revoke the certificates of that name although the cluster lists none"),
    dryRun: dryRunFlag,
  },
  examples: ["quorate client remove app"],
  timeoutMs: ROLLING_MS,
  async run(context, { args, flags, flags: { dryRun } }) {
    const name = parseClientName(args[0]);
    const changed = await removeClient(await existingStore(context), name, { ...flags, ...context.reporting });
    const done = dryRun ? `${name} has been removed already` : `${name} is removed, and every member refuses it`;
    context.out.result(
      { changed, dryRun, name },
      dryRun && changed ? `would remove ${name}, and restart each member` : done,
    );
  },
});
