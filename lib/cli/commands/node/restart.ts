import { QuorateError } from "../../../core/errors.ts";
import { printable } from "../../../core/text.ts";
import { restartEtcd } from "../../../node/commands/restart.ts";
import { defineCommand } from "../../command.ts";
import { dryRunFlag, duration, text, toggle, withDefault } from "../../flags.ts";
import { tempDir, tempDirFlag } from "../snapshot/flags.ts";
import { allowOutageFlag, existingStore, ROLLING_MS } from "./shared.ts";

export default defineCommand({
  summary: "restart this node's etcd in its turn, or upgrade or downgrade it",
  description:
    "It may run on all nodes at once, except under NOSPACE. For another program or version it makes the checks of " +
    '"doctor --upgrade-to" and saves a snapshot. A member that does not come back is put back on the old program, and ' +
    "the other nodes then stop.",
  flags: {
    etcd: text("PATH", "the program to run from now on (default: the same path)"),
    downgrade: toggle("go back one minor version, to --etcd, by etcd's own procedure"),
    cancelDowngrade: toggle("give up a downgrade that is under way"),
    giveUpAfter: withDefault(duration("how long the program gets to serve", 1000), "1m"),
    allowOutage: allowOutageFlag,
    force: toggle(
      "try a program that has failed on another node, or an older one that the cluster's version allows, " +
        "or upgrade while a voter is down",
    ),
    dryRun: dryRunFlag,
    ...tempDirFlag,
  },
  examples: ["quorate node restart", 'quorate node restart --etcd "$(quorate etcd install 3.7.4)"'],
  timeoutMs: ROLLING_MS,
  async run(context, { flags }) {
    const { dryRun } = flags;
    if (flags.downgrade && (flags.cancelDowngrade || flags.etcd === undefined)) {
      throw new QuorateError("usage", "--downgrade needs the older program as --etcd, and no --cancel-downgrade");
    }
    const restarted = await restartEtcd(await existingStore(context), {
      ...flags,
      ...context.reporting,
      env: context.host.env,
      patienceMs: flags.giveUpAfter,
      tempDir: tempDir(context, flags),
    });
    const { changed, name, version } = restarted;
    const state = !changed ? "already runs" : dryRun ? "would restart on" : "has restarted on";
    context.out.result({ ...restarted, dryRun }, printable(`${name} ${state} etcd ${version}`));
  },
});
