import { QuorateError } from "../../../core/errors.ts";
import { formatDuration } from "../../../core/units.ts";
import { compactOnce, runCompactor } from "../../../maintenance/compaction.ts";
import { TlsReloader } from "../../../net/tls-files.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { count, duration, toggle } from "../../flags.ts";

export default defineCommand({
  summary: "drop old revisions, once or at intervals",
  description: "Compaction frees pages inside the database file. Only a defragmentation makes the file smaller.",
  flags: {
    keep: count("compact once, and keep this many revisions behind the current one"),
    every: duration("keep running, and share one compaction an interval with kube-apiservers and other quorates", 100),
    dryRun: toggle("with --keep: say what would be compacted"),
  },
  examples: ["quorate compact --keep 10000", "quorate compact --every 5m"],
  timeoutMs: ({ every }) => every === undefined ? TIMEOUTS.change : TIMEOUTS.none,
  longRunning: ({ every }) => every !== undefined,
  async run(context, { flags: { keep, every, dryRun } }) {
    if ((keep === undefined) === (every === undefined)) {
      throw new QuorateError("usage", "give either --keep N, to compact once, or --every DURATION, to keep running");
    }
    if (dryRun && every !== undefined) throw new QuorateError("usage", "--dry-run goes with --keep, not with --every");
    const { signal, log } = context;
    const cluster = await context.clusterToChange("compaction");
    if (every !== undefined) {
      log.info(`compacting every ${formatDuration(every)}`);
      const tls = new TlsReloader(cluster.access.tls, log);
      let last = cluster;
      await runCompactor(() => last = last.afresh(), {
        intervalMs: every,
        signal,
        log,
        beforeRound: () => tls.check(false),
        otherClusterRemedy: "if it is the restored cluster, restart this command",
      });
      throw signal.reason;
    }
    const done = await compactOnce(cluster, { keep: keep!, dryRun, log });
    const verb = !done.changed ? "already compacted" : dryRun ? "would compact" : "compacted";
    context.out.result(
      { clusterId: cluster.id, ...done, dryRun },
      `${verb} to revision ${done.compactedRevision} of ${done.currentRevision}`,
    );
  },
});
