import { JOURNAL_FOLDER } from "../../../backup/journal/chain.ts";
import { pruneJournal } from "../../../backup/journal/upkeep.ts";
import { tryToReconcile } from "../../../backup/save/backup.ts";
import { prune } from "../../../backup/save/prune.ts";
import { parseLocation } from "../../../backup/store/location.ts";
import { printable } from "../../../core/text.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { dryRunFlag, required } from "../../flags.ts";
import { baseFlag, keepFlag, locationArgument, nodeFlag, nodeName, s3Flags } from "./flags.ts";
import { needsNoClusterWith, openLocation } from "./shared.ts";

export default defineCommand({
  summary: "delete this node's older snapshots of this cluster, and print them",
  description: "The last good one is never deleted. With --cluster-id the cluster need not be running.",
  args: [locationArgument],
  flags: { keep: required(keepFlag), name: baseFlag, dryRun: dryRunFlag, ...nodeFlag, ...s3Flags },
  examples: ["quorate snapshot prune /var/backups/etcd --keep 14 --dry-run"],
  timeoutMs: TIMEOUTS.none,
  async run(context, { args, flags }) {
    const { keep, dryRun } = flags;
    using store = await openLocation(context, parseLocation(args[0]), flags);
    const clusterId = context.globals.clusterId ??
      (await context.clusterToChange("snapshots").catch(needsNoClusterWith("--cluster-id"))).view.clusterId;
    const options = { ...context.reporting, clusterId, node: nodeName(flags), base: flags.name, keep, dryRun };
    using journal = await store.within(JOURNAL_FOLDER, false);
    const results = [await prune(store, options), await pruneJournal(journal, options)];
    const pruned = results.flatMap((result) => result.pruned);
    const heldBack = results.find((result) => result.heldBack)?.heldBack ?? null;
    const changed = pruned.length > 0;
    if (changed && !dryRun) await tryToReconcile(() => context.cluster(), store, options);
    context.out.result({ changed, dryRun, clusterId, pruned, heldBack }, pruned.map(printable));
  },
});
