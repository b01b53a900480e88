/** One row of the benchmark's report. Values are written with their units. */
export interface Figure {
  measure: string;
  quorate: string;
  /** By the peer's name, from the same run. */
  peers: Record<string, string>;
  target?: string;
  met?: boolean;
}

/** What each file in `cases/` exports as `benchmark`. */
export interface Benchmark {
  title: string;
  /** `quick` is for trying the case out: small sizes and one repeat. */
  run(options: { quick: boolean }): Promise<Figure[]>;
}

/** Rounds differ by about this much, so a smaller difference counts as level. */
export const LEVEL = 0.95;

export function thousands(value: number): string {
  return `${(value / 1000).toFixed(1)}k`;
}

export function median(values: number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  const middle = (sorted.length - 1) / 2;
  return (sorted[Math.floor(middle)] + sorted[Math.ceil(middle)]) / 2;
}
