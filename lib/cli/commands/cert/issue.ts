import { resolve } from "node:path";
import { isKind, QuorateError } from "../../../core/errors.ts";
import { printable, quote } from "../../../core/text.ts";
import { formatTime } from "../../../core/units.ts";
import { readNodeStatus } from "../../../discovery/presets/node.ts";
import { connectAsNode, readLocalAuthority, readNodeToken } from "../../../node/state/local-node.ts";
import { livingAuthorities, openAuthority, readStoredAuthority } from "../../../node/pki/authority.ts";
import { issueClient, warnUnlisted } from "../../../node/pki/issue.ts";
import { findOwner } from "../../../sys/accounts.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { dryRunFlag, duration, required, text, toggle, withDefault } from "../../flags.ts";
import { existingFolder, nodeDirFlag } from "../node/shared.ts";

export default defineCommand({
  summary: "write ca.crt, client.crt and client.key for a client of this node's cluster",
  description: "A rerun renews the certificate once two thirds of its life have passed, or the CA has changed.",
  args: [{ name: "NAME", help: "the client's name, which is its user under etcd's own authentication" }],
  flags: {
    ...nodeDirFlag,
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
    const { log, signal } = context;
    if (!/^[\w.@:-]{1,64}$/.test(args[0])) {
      throw new QuorateError(
        "usage",
        `${quote(args[0])} cannot name a client; use up to 64 letters, digits and _ . @ : -`,
      );
    }
    const folder = await existingFolder(context, flags);
    const token = await readNodeToken(folder);
    const own = await readLocalAuthority(folder, token);
    if (!own?.opened || await folder.ordered("left")) {
      throw new QuorateError("unavailable", 'this node has no cluster that takes clients; see "quorate node status"');
    }
    using cluster = await connectAsNode(folder, context.reporting);
    const view = await cluster?.open().catch((error) =>
      isKind(error, "unavailable") ? warnUnlisted(error, log) : Promise.reject(error)
    );
    const listing = view && !view.kine ? cluster : undefined;
    const sealed = listing && (await readStoredAuthority(listing, signal)).sealed;
    const [authority] = livingAuthorities([own, ...sealed ? [openAuthority(sealed, token, "etcd")] : []]);
    const out = resolve(flags.out);
    const { changed, untilMs } = await issueClient(authority, listing, {
      ...flags,
      name: args[0],
      node: (await readNodeStatus(folder.path))?.name ?? Deno.hostname(),
      folder: out,
      lifetimeMs: flags.lifetime,
      owner: flags.owner === undefined ? undefined : await findOwner(flags.owner, context.host.env),
    }, log);
    const state = !changed ? "is up to date in" : flags.dryRun ? "would be written to" : "is written to";
    context.out.result(
      { changed, dryRun: flags.dryRun, name: args[0], folder: out, expiresAt: formatTime(untilMs) },
      printable(`the certificate of ${args[0]} ${state} ${out}, and expires at ${formatTime(untilMs)}`),
    );
  },
});
