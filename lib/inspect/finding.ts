export const CHECKS = [
  "members",
  "certificates",
  "sans",
  "versions",
  "voters",
  "learners",
  "quota",
  "compaction",
  "disk",
  "network",
  "leader",
  "data",
  "restore-tool",
  "settings",
  "backups",
  "disk-space",
  "clients",
  "upgrade",
] as const;
export type Check = typeof CHECKS[number];

export interface Finding {
  /** The check could not be made, which is never a pass. */
  unchecked: boolean;
  /** The member that it is about, if it is about one. */
  memberId?: string;
  message: string;
  remedy: string;
}

export function found(message: string, remedy: string, memberId?: string): Finding {
  return { unchecked: false, memberId, message, remedy };
}

export function unchecked(what: string, why: string, remedy: string, memberId?: string): Finding {
  return { unchecked: true, memberId, message: `could not check ${what}: ${why}`, remedy };
}

/** A check that has nothing to go by is `skipped`. Warnings are no findings, and leave the exit code alone. */
export interface CheckOutcome {
  findings: Finding[];
  warnings?: string[];
  skipped?: boolean;
}
