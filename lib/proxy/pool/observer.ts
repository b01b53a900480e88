import type { Backend } from "./backend.ts";

export const CUT_REASONS = [
  "silent",
  "down",
  "learner",
  "stranger",
  "removed",
  "stranded",
  "drained",
  "drain-deadline",
  "stopping",
] as const;
export type CutReason = typeof CUT_REASONS[number];
export const REFUSAL_REASONS = ["limit", "no-member"] as const;
export type RefusalReason = typeof REFUSAL_REASONS[number];

/** What the metrics count. */
export interface ProxyObserver {
  dialled(ms: number, connected: boolean): void;
  probed(backend: Backend, ms: number): void;
  changed(backend: Backend): void;
  forgot(backend: Backend): void;
  cut(reason: CutReason, connections: number): void;
  refused(reason: RefusalReason): void;
  handshakeFailed(backend: Backend): void;
}
