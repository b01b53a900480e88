import { backUp } from "../../../backup/save/backup.ts";
import { parseLocation } from "../../../backup/store/location.ts";
import type { Store } from "../../../backup/store/store.ts";
import { Cluster } from "../../../cluster/cluster.ts";
import { QuorateError } from "../../../core/errors.ts";
import { printable } from "../../../core/text.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { dryRunFlag, text, toggle } from "../../flags.ts";
import { baseFlag, keepFlag, locationArgument, nodeFlag, nodeName, s3Flags, tempDir, tempDirFlag } from "./flags.ts";
import { openLocation, snapshotJson } from "./shared.ts";

export default defineCommand({
  summary: "save a verified snapshot, and print where it went",
  description: "It is read from a member that is up to date, checked against etcd's SHA-256, and only then named.",
  args: [locationArgument],
  flags: {
    name: baseFlag,
    keep: keepFlag,
    compress: toggle("store it as a zip file, as k3s does"),
    cron: text("EXPR", 'keep running, and save on this schedule: "0 */12 * * *"'),
    allowStale: toggle("without quorum, save what the most advanced member has; it may lack the last writes"),
    dryRun: dryRunFlag,
    ...nodeFlag,
    ...tempDirFlag,
    ...s3Flags,
  },
  examples: [
    "quorate snapshot save /var/backups/etcd --keep 14",
    'quorate snapshot save s3://backups/etcd --compress --keep 28 --cron "0 */6 * * *"',
  ],
  timeoutMs: TIMEOUTS.none,
  longRunning: (flags) => flags.cron !== undefined,
  async run(context, { args, flags }) {
    const { dryRun, cron } = flags;
    const location = parseLocation(args[0]);
    const node = nodeName(flags);
    const options = { ...flags, ...context.reporting, node, base: flags.name, tempDir: tempDir(context, flags) };
    const open = (create = !dryRun): Promise<Store> => openLocation(context, location, flags, create);
    const save = async (cluster: Cluster, store: Store): Promise<boolean> => {
      const { saved, stale, pruned, heldBack = null, catalogued } = await backUp(cluster, store, options);
      context.out.result(
        { changed: true, dryRun, ...snapshotJson(saved), stale, pruned, heldBack, catalogued },
        printable(saved.place),
      );
      return catalogued;
    };
    if (cron === undefined) {
      using store = await open();
      return void await save(await context.cluster(), store);
    }

    if (dryRun) throw new QuorateError("usage", "--dry-run is for one save; leave out --cron");
    const { parseSchedule } = await import("../../../daemon/schedule.ts");
    const { runScheduledBackups } = await import("../../../daemon/scheduled-backups.ts");
    await runScheduledBackups(parseSchedule(cron), { access: () => context.access(), openStore: open, save }, options);
  },
});
