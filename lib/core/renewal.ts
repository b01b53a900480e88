// When a certificate is due, how often that is looked at, and when a renewal counts as overdue.

/** A renewal is due when this share of the life is left. */
export const DUE_SHARE = 1 / 3;
const OVERDUE_SHARE = 1 / 4;
/** A change of the CA waits for the next run. */
const LONGEST_PERIOD_MS = 60_000;
const RUNS_PER_LIFETIME = 10;
/** For the timer's inaccuracy, and for the run with its hook. */
const RUN_MS = 10_000;

export function renewalPeriodMs(clients: { lifetimeMs: number }[]): number {
  return Math.min(LONGEST_PERIOD_MS, ...clients.map(({ lifetimeMs }) => lifetimeMs / RUNS_PER_LIFETIME));
}

/** A short life can pass the overdue share between two runs of a sound timer, so the timer gets its turn first. */
export function isRenewalOverdue(lifetimeMs: number, leftMs: number): boolean {
  const leftAfterTurnMs = DUE_SHARE * lifetimeMs - renewalPeriodMs([{ lifetimeMs }]) - RUN_MS;
  return leftMs <= 0 || leftMs < Math.min(OVERDUE_SHARE * lifetimeMs, leftAfterTurnMs);
}
