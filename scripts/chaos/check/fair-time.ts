import type { History, Span } from "../history.ts";

export function overlaps(a: Span, b: Span): boolean {
  return a.start <= b.end && b.start <= a.end;
}

/**
 * Measures the time in which a proxy can be held to a deadline: it was running, most voters were answering, and no
 * link was losing packets. Without a quorum a proxy rightly cuts nobody and can learn nothing.
 */
export function fairTime({ served, faults }: History, proxy: string): (span: Span) => number {
  const excuses = faults.filter(({ effect, target }) =>
    effect === "lossy" || (effect === "proxy-down" && target === proxy)
  );
  const fair = served.filter((stretch) => !excuses.some((excuse) => overlaps(excuse, stretch)));
  return ({ start, end }) =>
    fair.reduce((sum, stretch) => sum + Math.max(0, Math.min(end, stretch.end) - Math.max(start, stretch.start)), 0);
}
