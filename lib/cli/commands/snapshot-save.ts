import { Cluster } from "../../cluster/cluster.ts";
import type { Endpoint } from "../../core/endpoint.ts";
import { isKind, QuorateError } from "../../core/errors.ts";
import { printable } from "../../core/text.ts";
import { backUp } from "../../snapshot/backup.ts";
import { reconcile } from "../../snapshot/catalog.ts";
import { parseLocation } from "../../snapshot/location.ts";
import type { Store } from "../../snapshot/store.ts";
import { defineCommand, TIMEOUTS } from "../command.ts";
import { dryRunFlag, text, toggle } from "../flags.ts";
import {
  baseFlag,
  keepFlag,
  locationArgument,
  nodeFlag,
  nodeName,
  openLocation,
  reportingOf,
  s3Flags,
  tempDir,
  tempDirFlag,
} from "../snapshot-flags.ts";
import { snapshotJson } from "../snapshot-json.ts";

export const command = defineCommand({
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
    const options = { ...flags, ...reportingOf(context), node, base: flags.name, tempDir: tempDir(context, flags) };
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
    const { parseSchedule, runSchedule } = await import("../../snapshot/schedule.ts");
    const schedule = parseSchedule(cron);
    // A mistake in the flags should stop the service now, not fail each save from tonight on.
    (await open())[Symbol.dispose]();
    await context.access().catch((error) => isKind(error, "usage") ? Promise.reject(error) : undefined);
    let remembered: Endpoint[] = [];
    // Each job starts afresh, since certificates and keys are renewed, and a restore changes the cluster's ID.
    const afresh = async <T>(job: (cluster: Cluster, store: Store) => Promise<T>, create: boolean): Promise<T> => {
      using store = await open(create);
      const cluster = Object.assign(new Cluster(await context.access()), { remembered });
      try {
        return await job(cluster, store);
      } finally {
        remembered = cluster.remembered;
        cluster.close();
        context.out.clear();
      }
    };
    const jobs = {
      save: () => afresh(save, true),
      // A folder whose mount is gone must not be made again, and then taken for an empty one.
      reconcile: async () => void await afresh((cluster, store) => reconcile(cluster, store, options), false),
    };
    await runSchedule(schedule, jobs, context.log, context.signal);
  },
});
