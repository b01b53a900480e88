export type ErrorKind =
  | "failed"
  | "usage"
  | "degraded"
  | "unavailable"
  | "refused"
  | "not-found"
  | "denied"
  | "unknown"
  | "read-only"
  | "command";

type Details = Record<string, unknown>;

/** A failure that an operator can act on. The message says what failed, why, and what to do. */
export class QuorateError extends Error {
  /** Extra fields for the `--json` error object. */
  readonly details: Details;

  constructor(readonly kind: ErrorKind, message: string, options: { cause?: unknown; details?: Details } = {}) {
    super(message, { cause: options.cause });
    this.details = options.details ?? {};
  }
}

/** The abort reason when the command's `--timeout` passes. */
export class DeadlinePassed extends QuorateError {
  constructor(message: string) {
    super("unavailable", message);
  }
}

/** The abort reason when the process is told to stop. */
export class Interrupted extends Error {
  constructor(readonly signal: "SIGINT" | "SIGTERM") {
    super(`stopped by ${signal}`);
  }
}

export function isKind(error: unknown, ...kinds: ErrorKind[]): boolean {
  return error instanceof QuorateError && kinds.includes(error.kind);
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}

/** For work whose failure says only that there is no result. */
export function orUndefined<T>(work: () => T): T | undefined {
  try {
    return work();
  } catch {
    return undefined;
  }
}

/** Runs a parser, and has its complaint start with where the text came from. */
export function blaming<T>(origin: string, parse: () => T): T {
  try {
    return parse();
  } catch (error) {
    throw error instanceof QuorateError ? new QuorateError(error.kind, `${origin}: ${error.message}`) : error;
  }
}

/** Runs a parser of text that may hold `user:password@`. A list's separator in the password would let a part of it out. */
export function hidingPassword<T>(text: string, parse: () => T): T {
  try {
    return parse();
  } catch (error) {
    const secret = /:(?!\/\/)(.*)@/s.exec(text)?.[1].split(/[,\s]+/).filter(Boolean) ?? [];
    if (!(error instanceof QuorateError) || !secret.some((part) => error.message.includes(part))) throw error;
    throw new QuorateError(
      error.kind,
      "it is not shown, since it may hold a password; credentials go in --user and --password-file",
    );
  }
}

/** An operating system error without the call's name and number: "connection refused". */
export function systemReason(error: unknown): string {
  const text = messageOf(error).replace(/ \(os error \d+\).*$/s, "");
  return text.charAt(0).toLowerCase() + text.slice(1);
}
