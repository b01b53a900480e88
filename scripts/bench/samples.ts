import { median } from "./figure.ts";

/** Short rounds in turn spread the machine's moods over all routes. An extra first round warms up. */
export function* inTurns<T>(routes: T[], rounds: number): Generator<{ route: T; warmUp: boolean }> {
  for (let round = 0; round <= rounds; round++) {
    for (const turn of routes.keys()) yield { route: routes[(round + turn) % routes.length], warmUp: round === 0 };
  }
}

/** Repeated measurements, by any labels. */
export class Samples {
  readonly #values = new Map<string, number[]>();

  add(labels: string[], value: number): void {
    this.#values.set(labels.join("\n"), [...this.all(...labels), value]);
  }

  all(...labels: string[]): number[] {
    return this.#values.get(labels.join("\n")) ?? [];
  }

  median(...labels: string[]): number {
    return median(this.all(...labels));
  }

  worst(...labels: string[]): number {
    return Math.max(...this.all(...labels));
  }

  sum(...labels: string[]): number {
    return this.all(...labels).reduce((sum, value) => sum + value, 0);
  }

  /** "0.21 s (0.26 s)": the median and the worst of times in ms, of which Infinity is "over" the limit. */
  seconds(labels: string[], limitMs: number): string {
    const show = (ms: number): string => ms === Infinity ? `over ${limitMs / 1000} s` : `${(ms / 1000).toFixed(2)} s`;
    const middle = this.median(...labels);
    return middle === Infinity ? show(middle) : `${show(middle)} (${show(this.worst(...labels))})`;
  }
}
