// Judges whether the proxy's use of resources stays flat.

export interface Sample {
  atMs: number;
  residentBytes: number;
  /** What a full collection has left of the heap and of its buffers. */
  heapBytes: number;
  descriptors: number;
  /** Since the start. */
  logLines: number;
}

export interface Trend {
  name: string;
  early: number;
  late: number;
  /** The most that `late` may be. */
  limit: number;
}

const MIN_SAMPLES = 8;
/** Compiled code, and the connections that are open just then. Over 30 minutes it lets 100 MB a day through. */
const SPARE_HEAP_MB = 1;
/** V8 grows its young heap by about 60 MB and gives it back at no fixed time, so resident memory shows no trend. */
const MAX_RESIDENT_MB = 200;
/** A file or a status request may be open just then. */
const SPARE_AT_REST = 2;
/** Far above a line per change of state, and far below a line per connection. */
const MAX_LINES_PER_MINUTE = 300;

function percentile(values: number[], percent: number): number {
  return values.toSorted((a, b) => a - b)[Math.floor(values.length * percent / 100)];
}

function peakResidentMb(samples: Sample[]): number {
  return Math.max(...samples.map(({ residentBytes }) => residentBytes / 1e6));
}

function linesPerMinute(samples: Sample[]): number {
  const [first, last] = [samples[0], samples.at(-1)!];
  return (last.logLines - first.logLines) * 60_000 / (last.atMs - first.atMs);
}

/**
 * Compares the last quarter of a run with the second. The first is left out, because a new process is still compiling
 * code. Medians keep garbage collection and single faults from counting as a trend.
 */
export function trends(samples: Sample[]): Trend[] {
  if (samples.length < MIN_SAMPLES) throw new Error(`${samples.length} samples are too few to show a trend`);
  const quarter = Math.floor(samples.length / 4);
  const trend = (name: string, measure: (part: Sample[]) => number, allowed: (early: number) => number): Trend => {
    const early = measure(samples.slice(quarter, 2 * quarter));
    return { name, early, late: measure(samples.slice(-quarter)), limit: allowed(early) };
  };
  return [
    trend(
      "heap, MB",
      (part) => percentile(part.map(({ heapBytes }) => heapBytes / 1e6), 50),
      (early) => early + SPARE_HEAP_MB,
    ),
    {
      ...trend("peak resident, MB", peakResidentMb, () => MAX_RESIDENT_MB),
      late: peakResidentMb(samples),
    },
    trend("descriptors", (part) => percentile(part.map(({ descriptors }) => descriptors), 50), (early) => early + 15),
    trend("log lines a minute", linesPerMinute, (early) => Math.min(2 * early + 20, MAX_LINES_PER_MINUTE)),
  ];
}

/** Descriptors before the first client and after the last. */
export function atRest(before: number, after: number): Trend {
  return { name: "descriptors at rest", early: before, late: after, limit: before + SPARE_AT_REST };
}

export function isFlat({ late, limit }: Trend): boolean {
  return late <= limit;
}
