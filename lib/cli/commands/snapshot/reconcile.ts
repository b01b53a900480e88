import { reconcile } from "../../../backup/save/catalog.ts";
import { parseLocation } from "../../../backup/store/location.ts";
import { printable } from "../../../core/text.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { dryRunFlag } from "../../flags.ts";
import { locationArgument, nodeFlag, nodeName, s3Flags } from "./flags.ts";
import { openLocation } from "./shared.ts";

export default defineCommand({
  summary: "make the catalog in etcd match what a location holds",
  description: "It never deletes a file, and a location that cannot be read changes nothing.",
  args: [locationArgument],
  flags: { dryRun: dryRunFlag, ...nodeFlag, ...s3Flags },
  examples: ["quorate snapshot reconcile /var/backups/etcd"],
  timeoutMs: TIMEOUTS.none,
  async run(context, { args, flags }) {
    const { dryRun } = flags;
    using store = await openLocation(context, parseLocation(args[0]), flags);
    const cluster = await context.clusterToChange("snapshots");
    const outcome = await reconcile(cluster, store, { node: nodeName(flags), dryRun, signal: context.signal });
    const lines = [
      ...outcome.removed.map((place) => `${dryRun ? "would remove" : "removed"} the entry for ${printable(place)}`),
      ...outcome.added.map((place) => `${dryRun ? "would add" : "added"} an entry for ${printable(place)}`),
    ];
    context.out.result(
      { changed: lines.length > 0, dryRun, ...outcome },
      lines.length > 0 ? lines : `the catalog already matches ${printable(store.location)}`,
    );
  },
});
