import { QuorateError } from "../../../core/errors.ts";
import { printable } from "../../../core/text.ts";
import { NODE_STOP_MS } from "../../../node/run/node.ts";
import { bringUp } from "../../../node/commands/up.ts";
import { changedFlags } from "../../../node/rules/flags.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { dryRunFlag, toggle } from "../../flags.ts";
import { beTheNode, rejoinFlag } from "./run.ts";
import { readSettingsInput, settingsFlags, wantedNodeOf } from "./settings.ts";
import { allowOutageFlag } from "./shared.ts";

export default defineCommand({
  summary: "make this machine a node: save the settings, start the service, and wait until it serves",
  description:
    "Run the same line on each node, in any order or at once. A rerun changes nothing, and flags that differ " +
    "are tried, with a way back. Those that restart etcd wait for the node's turn. Flags that are left out keep their saved values.",
  flags: {
    ...settingsFlags,
    rejoin: rejoinFlag,
    foreground: toggle("install no service, and run the node itself"),
    noWait: toggle("return once the service is started, as a script that takes the nodes one by one must"),
    allowOutage: allowOutageFlag,
    force: toggle("found a cluster although this machine has another etcd's unit or data"),
    dryRun: dryRunFlag,
  },
  examples: [
    "quorate node up --peers 10.0.0.1,10.0.0.2,10.0.0.3 --token-file token",
    "quorate node up --role proxy --peers 10.0.0.1,10.0.0.2,10.0.0.3 --token-file token",
    "quorate node up --config /etc/quorate/node.yaml --dry-run",
    "quorate node up --etcd-arg --quota-backend-bytes=8589934592",
  ],
  timeoutMs: ({ foreground }) => foreground ? TIMEOUTS.none : TIMEOUTS.change,
  longRunning: ({ foreground }) => foreground,
  stopsWithinMs: ({ foreground, stopTimeout }) => foreground ? NODE_STOP_MS + stopTimeout : 0,
  async run(context, invocation) {
    const { flags } = invocation;
    if (flags.foreground && (flags.dryRun || flags.noWait)) {
      throw new QuorateError("usage", "--dry-run and --no-wait are for the service; leave out --foreground");
    }
    const input = await readSettingsInput(context, invocation);
    const [{ store }, { rejoin, force }] = [input, flags];
    const wanted = await wantedNodeOf(context, input, rejoin);
    if (flags.foreground) return await beTheNode(context, store, { wanted, up: true, rejoin, force });
    const { env, program } = context.host;
    const { changed, status } = await bringUp(store, wanted, { ...flags, ...context.reporting, env, program });
    const { name } = wanted.settings;
    const state = status
      ? `is ${status.state} ${status.why}`
      : !flags.dryRun
      ? "is started"
      : changed
      ? "would be changed"
      : "is as asked";
    context.out.result(
      {
        changed,
        dryRun: flags.dryRun,
        name,
        serving: status !== undefined,
        clusterId: status?.clusterId ?? null,
        nodeDir: store.path,
        changes: changedFlags(wanted.before.flags, wanted.flags),
      },
      printable(`${name} ${state}`),
    );
  },
});
