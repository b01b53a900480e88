import type { Endpoint } from "../core/endpoint.ts";
import { type ErrorKind, QuorateError } from "../core/errors.ts";

export const GRPC_CODES = [
  "OK",
  "Canceled",
  "Unknown",
  "InvalidArgument",
  "DeadlineExceeded",
  "NotFound",
  "AlreadyExists",
  "PermissionDenied",
  "ResourceExhausted",
  "FailedPrecondition",
  "Aborted",
  "OutOfRange",
  "Unimplemented",
  "Internal",
  "Unavailable",
  "DataLoss",
  "Unauthenticated",
] as const;
export type GrpcCode = typeof GRPC_CODES[number];

/**
 * - `refused`: nothing listens there. `unreachable`: no connection for another reason. `tls`: the handshake failed.
 *   In these three the request was never sent.
 * - `timeout`, `lost`: it may have been sent, and may have been applied.
 * - `status`: etcd answered with an error.
 */
export type Failure = "refused" | "unreachable" | "tls" | "timeout" | "lost" | "status";

export class EtcdError extends QuorateError {
  constructor(
    kind: ErrorKind,
    readonly endpoint: Endpoint,
    readonly failure: Failure,
    /** The message without the endpoint. */
    readonly reason: string,
    readonly code: GrpcCode = failure === "timeout" ? "DeadlineExceeded" : "Unavailable",
    /** etcd's own words, without "etcdserver: ". Match on these: the codes differ between versions. */
    readonly said: string = "",
  ) {
    super(kind, `${endpoint.url}: ${reason}`);
  }
}

const LOGIN = "give --user and --password-file";
const KNOWN: [RegExp, ErrorKind, string?][] = [
  [/^user name is empty/, "denied", `etcd's authentication is on; ${LOGIN}`],
  [/^authentication failed/, "denied", "check --user and its password"],
  [/^permission denied/, "denied", "use a user whose role allows this"],
  [/invalid auth token|revision of auth store is old/, "denied", LOGIN],
  [/database space exceeded/, "read-only", 'run "quorate recover nospace"'],
  [/^corrupt cluster/, "read-only", 'a CORRUPT alarm is raised; run "quorate doctor"'],
  [/^member not found/, "not-found"],
  [/^(no leader|leader changed|request timed out|server stopped|unhealthy cluster|too many requests)/, "unavailable"],
  [/^(rpc not supported for learner|not a primary lessor|raft proposal dropped)/, "unavailable"],
];

export function statusError(endpoint: Endpoint, number: number, message: string): EtcdError {
  const code = GRPC_CODES[number] ?? "Unknown";
  const said = message.replace(/^(etcdserver|auth): /, "");
  const [, kind, remedy] = KNOWN.find(([pattern]) => pattern.test(said)) ?? [];
  const passing = code === "Unavailable" || code === "DeadlineExceeded" || code === "Canceled";
  const reason = `${said || code}${remedy ? `; ${remedy}` : ""}`;
  return new EtcdError(kind ?? (passing ? "unavailable" : "failed"), endpoint, "status", reason, code, said);
}

/** Whether etcd itself answered with an error that contains one of these texts. */
export function etcdSaid(error: unknown, ...texts: string[]): boolean {
  return error instanceof EtcdError && texts.some((text) => error.said.includes(text));
}

/** A refusal for want of credentials. etcd checks them after a read's quorum step, so it still proves the member. */
export function wantsCredentials(error: unknown): boolean {
  return etcdSaid(error, "user name is empty", "permission denied", "invalid auth token", "auth store is old");
}

/** Whether the same call may work later, or on another member. */
export function canPass(error: unknown): boolean {
  return error instanceof EtcdError && error.kind === "unavailable";
}

/** Whether a change may have been applied although the call failed. Settle that by looking, not by resending. */
export function outcomeUnknown(error: unknown): boolean {
  if (!(error instanceof EtcdError)) return false;
  if (error.failure !== "status") return error.failure === "timeout" || error.failure === "lost";
  const turnedAway = ["unhealthy cluster", "too many requests", "not supported for learner", "proposal dropped"];
  return canPass(error) && !etcdSaid(error, ...turnedAway);
}
