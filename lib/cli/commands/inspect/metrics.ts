import { findAndReadMetrics } from "../../../daemon/cluster-metrics.ts";
import { formatReadings } from "../../../daemon/metrics-text.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";

export default defineCommand({
  summary: "print the cluster's and the backups' figures once, in Prometheus's text format",
  description: "It gives the verdict, how many voters may fail, alarms, sizes, quotas, the certificates' expiry and " +
    "the age of the newest backup. It exits 0 whatever they say, even when no member answers.",
  flags: {},
  examples: ["quorate metrics"],
  timeoutMs: 2 * TIMEOUTS.look,
  async run(context) {
    const readings = await findAndReadMetrics((signal) => context.cluster(signal), context.deadline, context.log);
    const metrics = readings.map(({ name, labels, value }) => ({ name, labels, value }));
    context.out.result({ metrics }, (await formatReadings(readings)).trimEnd().split("\n"));
  },
});
