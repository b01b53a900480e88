import { printable } from "../../../core/text.ts";
import { findCredentials } from "../../../discovery/login.ts";
import { lockTakeOver } from "../../../node/commands/take-over/record.ts";
import { finishInterrupted } from "../../../node/commands/take-over/switch.ts";
import { takeOver } from "../../../node/commands/take-over/take-over.ts";
import { valuesOfFlag } from "../../../node/rules/flags.ts";
import { requireSystemd } from "../../../node/service/systemd.ts";
import { defineCommand } from "../../command.ts";
import { count, dryRunFlag, flagName, text, toggle } from "../../flags.ts";
import { servingFlags } from "../proxy/serving.ts";
import { formatSettings, settingsDocument } from "./settings-file.ts";
import { readSettingsInput, settingsFlags, wantedNodeOf } from "./settings.ts";
import { ROLLING_MS, switchFlags } from "./shared.ts";

export default defineCommand({
  summary: "make the etcd that systemd runs here a managed node, with one restart in its turn",
  description: "Its program, user, data, addresses and certificate files stay as they are. Run it on each member's " +
    'machine, in any order or at once. A member that does not serve goes back to its old unit. It takes the flags of "quorate ' +
    'node up" for what else the node is to do, such as backups.',
  flags: {
    unit: text("NAME", "the unit that runs it, where there are several"),
    pid: count("or its process", 1),
    ...switchFlags,
    force: toggle("go on without the old unit's other commands, and its limits of memory, CPU and network"),
    dryRun: dryRunFlag,
    resume: toggle("only finish a take-over or hand-back that was interrupted, as a service does by itself"),
    ...settingsFlags,
  },
  examples: ["quorate node take-over --token-file token --dry-run", "quorate node take-over --token-file token"],
  timeoutMs: ROLLING_MS,
  async run(context, invocation) {
    const { flags, flags: { dryRun } } = invocation;
    const { env, program } = context.host;
    const options = { ...flags, ...context.reporting, env, program, patienceMs: flags.giveUpAfter };
    if (flags.resume && !dryRun) {
      await requireSystemd("leave out --resume");
      using _lock = await lockTakeOver(options);
      const changed = await finishInterrupted(options);
      return context.out.result({ changed, dryRun }, changed ? "it is finished" : "nothing was left half done");
    }
    const input = await readSettingsInput(context, invocation);
    const login = { user: valuesOfFlag(input.flags, "--user")[0], passwordFile: input.files.passwordFile };
    const { changed, unit, store, flags: saved, snapshot = null } = await takeOver(input.store, {
      unit: flags.unit,
      pid: flags.pid,
      force: flags.force,
      flags: input.flags,
      credentials: await context.reading(findCredentials(login, {})),
      proxyFlags: Object.keys(servingFlags).map(flagName),
      want: (all) => wantedNodeOf(context, { ...input, flags: all }, false),
    }, options);
    const [name] = valuesOfFlag(saved, "--name");
    const state = changed ? `is taken over from ${unit}` : 'is a node already; "quorate node up" changes its settings';
    const lines = changed && dryRun
      ? [`# ${name} would be taken over from ${unit}, with these settings.`, ...await formatSettings(saved, store.path)]
      : [`${name} ${state}`];
    const settings = settingsDocument(saved, store.path);
    context.out.result({ changed, dryRun, name, unit, nodeDir: store.path, snapshot, settings }, lines.map(printable));
  },
});
