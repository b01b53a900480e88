import { keepReserveFor } from "../../../backup/store/reserve.ts";
import { findAndReadMetrics } from "../../../workflows/cluster-metrics.ts";
import { formatReadings } from "../../../workflows/metrics-text.ts";
import { backupReportReadings, readBackupReport } from "../../../node/backups/report.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { presetNodeStore } from "../node/shared.ts";

export default defineCommand({
  summary: "print the cluster's and the backups' figures once, in Prometheus's text format",
  description: "It gives the verdict, how many voters may fail, alarms, sizes, quotas, the certificates' expiry, " +
    "free disk space, and how the backups are doing. It exits 0 whatever they say, even when no member answers.",
  flags: {},
  examples: ["quorate metrics"],
  timeoutMs: 2 * TIMEOUTS.look,
  async run(context) {
    const store = await presetNodeStore(context);
    if (store) keepReserveFor(store.pathOf("data"));
    const report = store && await readBackupReport(store);
    const readings = await findAndReadMetrics((signal) => context.cluster(signal), context.deadline, context.log);
    if (report) readings.push(...backupReportReadings(report));
    const metrics = readings.map(({ name, labels, value }) => ({ name, labels, value }));
    context.out.result({ metrics }, (await formatReadings(readings)).trimEnd().split("\n"));
  },
});
