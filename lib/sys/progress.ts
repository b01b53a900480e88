import type { Logger } from "./log.ts";

/** One line of progress. It shows only on a terminal, so features may call it freely. */
export interface Progress {
  /** `fraction`, from 0 to 1, adds a bar. */
  show(text: string, fraction?: number): void;
  clear(): void;
}

export const noProgress: Progress = { show: () => {}, clear: () => {} };

/** What long work needs: when to stop, and where to say how it goes. */
export interface Reporting {
  signal: AbortSignal;
  log: Logger;
  progress: Progress;
}
