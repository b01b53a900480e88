import { QuorateError } from "../../../core/errors.ts";
import { SpaceTally } from "../../../inspect/space/space-tally.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { toggle } from "../../flags.ts";
import { tempDir } from "../snapshot/flags.ts";
import { sourceFlags } from "../snapshot/source-flags.ts";
import { openPast } from "../snapshot/source.ts";
import { duReport } from "./du-lines.ts";
import { measureBackup, measureCluster } from "../../../workflows/measure-space.ts";
import { explainDenial, groupingFlags, groupingOf, nameFields, prefixArgument, reportWidth } from "./shared.ts";

export default defineCommand({
  summary: "show what fills the database: live data and history by prefix, and the largest keys",
  description: "It counts in a temporary snapshot of one member, or in a backup. " +
    "Where it cannot take a snapshot, it reads the keys, and estimates their history.",
  args: [prefixArgument],
  flags: {
    ...groupingFlags,
    estimate: toggle("take no snapshot: read the keys, and estimate their history"),
    ...sourceFlags,
  },
  examples: ["quorate du", "quorate du /registry/events/ --top 5", "quorate du --snapshot etcd.db --depth 3 --json"],
  timeoutMs: TIMEOUTS.none,
  async run(context, { args, flags }) {
    const { out } = context;
    if (flags.estimate && (flags.snapshot ?? flags.from) !== undefined) {
      throw new QuorateError("usage", "--estimate is for a running cluster; a backup's history is always counted");
    }
    const tally = new SpaceTally(groupingOf(args, flags), flags.top);
    await using past = await openPast(context, { ...flags, usesReserve: false });
    const measured = past ? await measureBackup(past, tally, context.reporting) : await context.cluster()
      .then((cluster) =>
        measureCluster(cluster, tally, { ...flags, ...context.reporting, folder: tempDir(context, flags) })
      ).catch(explainDenial);
    const totals = tally.totals();
    const known = (bytes: number): number | null => measured.history === "unknown" ? null : bytes;
    const document = {
      ...measured,
      keyCount: totals.keys,
      liveBytes: totals.liveBytes,
      historyBytes: known(totals.historyBytes),
      prefixes: totals.prefixes.map(({ prefix, keys, liveBytes, historyBytes }) => (
        { ...nameFields("prefix", prefix), keys, liveBytes, historyBytes: known(historyBytes) }
      )),
      keys: totals.largestKeys.map(({ key, changes, liveBytes, historyBytes }) => (
        { ...nameFields("key", key), changes: known(changes), liveBytes, historyBytes: known(historyBytes) }
      )),
    };
    out.result(document, duReport(totals, measured, reportWidth(out)));
  },
});
