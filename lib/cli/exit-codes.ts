import type { ErrorKind } from "../core/errors.ts";

export const EXIT_CODES: Record<ErrorKind, number> = {
  "failed": 1,
  "usage": 2,
  "degraded": 3,
  "unavailable": 4,
  "refused": 5,
  "not-found": 6,
  "denied": 7,
  "unknown": 8,
  "read-only": 9,
  "command": 10,
};

export const SIGNAL_EXIT_CODES = { SIGINT: 130, SIGTERM: 143 } as const;
