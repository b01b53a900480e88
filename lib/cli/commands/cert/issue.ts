import { resolve } from "node:path";
import { printable } from "../../../core/text.ts";
import { formatTime } from "../../../core/units.ts";
import { issueFromNode, parseClientName } from "../../../node/commands/issue.ts";
import { findOwner } from "../../../sys/accounts.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { dryRunFlag, duration, required, text, toggle, withDefault } from "../../flags.ts";
import { existingStore } from "../node/shared.ts";

export default defineCommand({
  summary: "write ca.crt, client.crt and client.key for a client of this node's cluster",
  description: "A rerun renews the certificate once two thirds of its life have passed, or the CA has changed.",
  args: [{ name: "NAME", help: "the client's name, which is its user under etcd's own authentication" }],
  flags: {
    out: required(text("DIR", "where the three files go")),
    noCn: toggle("leave the name out of the certificate, as clients of etcd's JSON gateway need"),
    owner: text("USER", "who gets the files: USER or USER:GROUP (default: whoever has them, or we)"),
    lifetime: withDefault(duration("how long it is valid", 10_000), "365d"),
    force: toggle("replace files that are of another CA"),
    dryRun: dryRunFlag,
  },
  examples: ["quorate cert issue patroni --out /etc/patroni/etcd --no-cn --owner postgres"],
  timeoutMs: TIMEOUTS.change,
  async run(context, { args, flags }) {
    const [name, out] = [parseClientName(args[0]), resolve(flags.out)];
    const { changed, untilMs } = await issueFromNode(await existingStore(context), {
      ...flags,
      name,
      folder: out,
      lifetimeMs: flags.lifetime,
      owner: flags.owner === undefined ? undefined : await findOwner(flags.owner, context.host.env),
    }, context.reporting);
    const state = !changed ? "is up to date in" : flags.dryRun ? "would be written to" : "is written to";
    context.out.result(
      { changed, dryRun: flags.dryRun, name: args[0], folder: out, expiresAt: formatTime(untilMs) },
      printable(`the certificate of ${args[0]} ${state} ${out}, and expires at ${formatTime(untilMs)}`),
    );
  },
});
