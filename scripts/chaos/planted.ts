// Bugs that a run can be given on purpose, to show that each checker can fail. None of them is in the product.
import type { Violation } from "./verdict.ts";

/** Each bug, and the checker that should find it. */
export const PLANTED_BUGS = {
  /** Readers ask for a revision that they saw earlier, as a cache would answer. */
  "stale-reads": "linearizable",
  /** A transaction is sent as a plain write. */
  "unchecked-swap": "transactions",
  /** A watcher that reconnects starts from the present instead of where it left off. */
  "forgetful-watch": "watches",
  /** Each proxy forwards to one fixed address, whatever answers there. */
  "blind-proxy": "routing",
  /** The operator takes a refusal of `maintenance begin` for a grant. */
  "ignored-refusal": "quorum",
  /** On managed nodes, the journal is restored to the revision before the last. */
  "early-restore": "restore",
} as const satisfies Record<string, Violation["checker"]>;

export type PlantedBug = keyof typeof PLANTED_BUGS;

/** Those that only one kind of run has a place for. */
export const MEMBER_BUGS: PlantedBug[] = ["blind-proxy", "ignored-refusal"];
export const NODE_BUGS: PlantedBug[] = ["early-restore"];
