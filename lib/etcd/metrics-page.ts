// Reads Prometheus's text format, as far as etcd's own series need it.

export interface MetricSeries {
  labels: Record<string, string>;
  value: number;
}

/** By name. */
export type MetricsPage = Map<string, MetricSeries[]>;

/** Most of a page is about gRPC and Go's runtime, which is left out. */
export function parseMetricsPage(text: string): MetricsPage {
  const page: MetricsPage = new Map();
  for (const [, name, written, number] of text.matchAll(/^((?:etcd|process)_\w+)(?:\{(.*)\})? (\S+)$/gm)) {
    const value = Number(number);
    if (!Number.isFinite(value)) continue;
    const pairs = [...(written ?? "").matchAll(/\b(\w+)="([^"]*)"/g)].map(([, label, text]) => [label, text]);
    if (!page.has(name)) page.set(name, []);
    page.get(name)!.push({ labels: Object.fromEntries(pairs), value });
  }
  return page;
}

export function valueOf(page: MetricsPage, name: string): number | undefined {
  return page.get(name)?.[0].value;
}

/** In bytes. It is negative where the quota is switched off. */
export function quotaOf(page: MetricsPage): number | undefined {
  return valueOf(page, "etcd_server_quota_backend_bytes") || undefined;
}

/** The member that wrote the page, which an address alone does not prove. */
export function authorOf(page: MetricsPage): string | undefined {
  return page.get("etcd_server_id")?.[0].labels.server_id;
}

export interface Timings {
  count: number;
  totalMs: number;
  /** How many took at most that long. */
  buckets: { upToMs: number; count: number }[];
}

/** A histogram of seconds. One that is not there has counted nothing. */
export function timingsOf(page: MetricsPage, name: string, labels: Record<string, string> = {}): Timings {
  const part = (suffix: string): MetricSeries[] =>
    (page.get(`${name}_${suffix}`) ?? []).filter((series) =>
      Object.entries(labels).every(([label, text]) => series.labels[label] === text)
    );
  return {
    count: part("count").at(0)?.value ?? 0,
    totalMs: 1000 * (part("sum").at(0)?.value ?? 0),
    buckets: part("bucket").map(({ labels, value }) => ({ upToMs: 1000 * Number(labels.le), count: value }))
      .filter(({ upToMs }) => Number.isFinite(upToMs)),
  };
}

export function timingsSince(before: Timings | undefined, after: Timings): Timings {
  if (!before) return after;
  return {
    count: after.count - before.count,
    totalMs: after.totalMs - before.totalMs,
    buckets: after.buckets.map(({ upToMs, count }, index) => (
      { upToMs, count: count - (before.buckets.at(index)?.count ?? 0) }
    )),
  };
}

export function meanMs({ count, totalMs }: Timings): number | undefined {
  return count > 0 ? totalMs / count : undefined;
}

/** A time that more than half surely took. Unlike the mean, one stall does not move it. */
export function mostlyOverMs({ count, buckets }: Timings): number {
  return buckets.findLast((bucket) => 2 * bucket.count < count)?.upToMs ?? 0;
}
