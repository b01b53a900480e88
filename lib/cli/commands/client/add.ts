import { formatAddress, isUnspecified } from "../../../core/endpoint.ts";
import { QuorateError } from "../../../core/errors.ts";
import { formatTime } from "../../../core/units.ts";
import { addClient } from "../../../node/commands/clients/add.ts";
import { CLIENT_KINDS, parseClientPrefix, prefixesFor, UNENFORCEABLE } from "../../../node/rules/tenants.ts";
import type { NodeStore } from "../../../node/state/store.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { choice, type Flag, toggle } from "../../flags.ts";
import { issueFlags, issueOptionsOf, issueRequestOf } from "../cert/issue-flags.ts";
import { settingsFrom } from "../node/saved-flags.ts";
import { existingStore } from "../node/shared.ts";
import { settingsLines } from "./settings-lines.ts";

const prefixFlag: Flag<string[]> = {
  help: "the keys that it may use (default: /NAME/; for kubernetes, /registry/; for patroni, /service/NAME/)",
  placeholder: "PREFIX",
  repeatable: true,
  read: (texts) => texts.map(parseClientPrefix),
};

export default defineCommand({
  summary: "give a client a user, rights to its own keys, and files that a timer renews",
  description:
    "It prints the lines for the client's own configuration. Run the same line on each node that has such a " +
    'client. The rights count once "quorate client enforce" has run.',
  args: [{ name: "NAME", help: "the client's name, which is its user" }],
  flags: {
    prefix: prefixFlag,
    readOnly: toggle("let it only read and watch"),
    for: choice(CLIENT_KINDS, "give it what kube-apiserver, Patroni or a quorate proxy on another machine needs"),
    ...issueFlags,
    noCn: toggle("give it a password, and no name in its certificate, as clients of etcd's JSON gateway need"),
    force: toggle(
      "share another client's prefix, change the rights that it has, replace a user or files that are somebody else's, " +
        "or add a kube-apiserver although no node compacts",
    ),
  },
  examples: [
    "quorate client add pg1 --for patroni --out /etc/patroni/etcd --owner postgres",
    "quorate client add app --prefix /app/ --out /etc/app/etcd --on-renew 'systemctl try-restart app'",
  ],
  timeoutMs: TIMEOUTS.change,
  async run(context, { args, flags }) {
    const { for: kind, readOnly, dryRun } = flags;
    if (flags.noCn && kind && kind !== "patroni") {
      throw new QuorateError("usage", `--for ${kind} needs its name; leave out --no-cn`);
    }
    const noCn = flags.noCn || kind === "patroni";
    const issue = await issueRequestOf(context, args[0], { ...flags, noCn });
    const rereads = kind === "patroni" || kind === "proxy" || undefined;
    const request = { ...issue, kind, readOnly, prefixes: flags.prefix, rereads };
    const [{ name, folder }, store, prefixes] = [request, await existingStore(context), prefixesFor(request)];
    const address = await proxyAddress(store, context.host.env);
    const { changed, untilMs, enforced = null } = await addClient(store, request, issueOptionsOf(context));
    const state = !changed ? "is up to date in" : dryRun ? "would be written to" : "is written to";
    context.log.info(`the client ${name} ${state} ${folder}, and its certificate expires at ${formatTime(untilMs)}`);
    if (enforced === false) {
      context.log.info('every client can still use every key, until you run "quorate client enforce"');
    } else if (enforced === null) context.log.warn(UNENFORCEABLE);
    const lines = settingsLines({ name, kind, folder, prefixes, hasPassword: noCn, address });
    context.out.result({
      changed,
      dryRun,
      name,
      folder,
      prefixes,
      readOnly,
      expiresAt: formatTime(untilMs),
      enforced,
      lines,
    }, lines);
  },
});

async function proxyAddress(store: NodeStore, env: Record<string, string>): Promise<string> {
  const { proxy, client } = await settingsFrom((await store.readState()).flags, store, env);
  const address = proxy.listen.find((each) => each.transport === "tcp") ?? client.address;
  return formatAddress(
    address.transport === "tcp" && isUnspecified(address.hostname) ? { ...address, hostname: "127.0.0.1" } : address,
  );
}
