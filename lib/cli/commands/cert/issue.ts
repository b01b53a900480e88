import { printable } from "../../../core/text.ts";
import { formatTime } from "../../../core/units.ts";
import { issueClient } from "../../../node/clients/issue.ts";
import { openIssuer } from "../../../node/clients/issuer.ts";
import { lacksUser } from "../../../node/clients/users.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { toggle } from "../../flags.ts";
import { existingStore } from "../node/shared.ts";
import { issueFlags, issueOptionsOf, issueRequestOf } from "./issue-flags.ts";

export default defineCommand({
  summary: "write ca.crt, client.crt and client.key for a client of this node's cluster",
  description: "A timer renews them once two thirds of their life have passed, or the CA has changed. So does a rerun.",
  args: [{ name: "NAME", help: "the client's name, which is its user under etcd's own authentication" }],
  flags: { ...issueFlags, force: toggle("replace files that are of another CA, or let a removed client in again") },
  examples: ["quorate cert issue patroni --out /etc/patroni/etcd --no-cn --owner postgres"],
  timeoutMs: TIMEOUTS.change,
  async run(context, { args, flags }) {
    const request = await issueRequestOf(context, args[0], flags);
    const [{ name, folder }, store] = [request, await existingStore(context)];
    using issuer = await openIssuer(store, context.reporting);
    const { changed, untilMs } = await issueClient(store, issuer, request, issueOptionsOf(context));
    if (await lacksUser(issuer, name)) {
      context.log.warn(`etcd's authentication is on, and it has no user ${name}; "quorate client add" makes one`);
    }
    const state = !changed ? "is up to date in" : flags.dryRun ? "would be written to" : "is written to";
    context.out.result(
      { changed, dryRun: flags.dryRun, name, folder, expiresAt: formatTime(untilMs) },
      printable(`the certificate of ${name} ${state} ${folder}, and expires at ${formatTime(untilMs)}`),
    );
  },
});
