// Readings as Prometheus scrapes them.
import { Gauge, Registry } from "prom-client";
import type { Cluster } from "../cluster/cluster.ts";
import { messageOf } from "../core/errors.ts";
import { printable } from "../core/text.ts";
import type { Reading } from "../inspect/gauges.ts";
import type { Logger } from "../sys/log.ts";
import { scope } from "../sys/time.ts";
import { readClusterMetrics } from "./cluster-metrics.ts";

// Well within the 10 s that Prometheus gives a scrape.
const SCRAPE_MS = 5000;
const KEEP_MS = 5000;

/** In Prometheus's text format. */
export function formatReadings(readings: Reading[]): Promise<string> {
  const registry = new Registry();
  for (const [name, all] of Map.groupBy(readings, ({ name }) => name)) {
    const gauge = new Gauge({ name, help: all[0].help, labelNames: Object.keys(all[0].labels), registers: [registry] });
    for (const { labels, value } of all) {
      gauge.set(Object.fromEntries(Object.entries(labels).map(([label, text]) => [label, printable(text)])), value);
    }
  }
  return registry.metrics();
}

/** Asks the cluster only when it is scraped, and scrapes that come close together share an answer. It never rejects. */
export function clusterScraper(
  connect: () => Cluster,
  { own, ofEtcd }: { own(): Reading[]; ofEtcd(): Promise<string> },
  signal: AbortSignal,
  log: Logger,
): () => Promise<string> {
  const scrape = async (): Promise<string> => {
    try {
      using limit = scope(signal, SCRAPE_MS, () => new Error("it took too long"));
      using cluster = connect();
      const readings = await readClusterMetrics(cluster, { signal: limit.signal, remainingMs: SCRAPE_MS }, log);
      return await formatReadings([...readings, ...own()]);
    } catch (error) {
      if (!signal.aborted) log.warn(`the cluster's metrics are left out: ${messageOf(error)}`);
      return await formatReadings(own());
    }
  };
  let last = { text: Promise.resolve(""), atMs: -Infinity };
  return (): Promise<string> => {
    if (performance.now() - last.atMs >= KEEP_MS) {
      last = { text: Promise.all([scrape(), ofEtcd()]).then((parts) => parts.join("")), atMs: performance.now() };
    }
    return last.text;
  };
}
