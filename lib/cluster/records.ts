import { QuorateError } from "../core/errors.ts";
import { tryParseId } from "../core/member.ts";
import type { KeyValue } from "../etcd/kv.ts";

export const RESERVATION_KEY = "/quorate/v1/reservation";
export const HOLD_KEY = "/quorate/v1/hold";
export const PROXIES_PREFIX = "/quorate/v1/proxies/";

const MAX_RECORD_BYTES = 64 * 1024;
/** No key can make a proxy hold its clients for longer. */
const MAX_HOLD_MS = 2000;

type Stored = Pick<KeyValue, "value" | "modRevision" | "lease">;

export interface ReservationRecord {
  /** Random, so that a command knows its own write after a lost reply. */
  token: string;
  clusterId: string;
  /** Absent while a voter is being added: it has no ID yet. */
  memberId?: string;
  memberName: string;
  /** The command that took it: "maintenance", "defrag", "member remove". */
  operation: string;
  holder: string;
  reason: string;
  /** RFC 3339, by the holder's clock. */
  since: string;
  /** The drain mark: proxies move their clients off the member. */
  drain: boolean;
}

export interface Reservation extends ReservationRecord {
  revision: number;
  /** Absent for `maintenance`, whose reservation outlives the process. */
  lease?: string;
}

export interface ProxyRecord {
  host: string;
  pid: number;
  listens: string[];
  since: string;
  /** The revision of the last drain mark that it has obeyed, or 0. */
  drainAck: number;
  /** The connections that it then left on the drained member. */
  remaining: number;
  /** The revision of the last hold that it has obeyed, or 0. */
  holdAck: number;
}

export interface HoldRecord {
  clusterId: string;
  maxMs: number;
}

export function encodeRecord(record: ReservationRecord | ProxyRecord | HoldRecord): string {
  return JSON.stringify({ version: 1, ...record });
}

/** Unknown fields are ignored, so that later releases can add some. */
function fieldsOf(value: Uint8Array): Record<string, unknown> | undefined {
  if (value.length > MAX_RECORD_BYTES) return undefined;
  try {
    const fields = JSON.parse(new TextDecoder().decode(value));
    return fields?.version === 1 ? fields : undefined;
  } catch {
    return undefined;
  }
}

const text = (value: unknown): string => typeof value === "string" ? value : "";
const whole = (value: unknown): number => Number.isSafeInteger(value) ? Math.max(0, value as number) : 0;

/** Something is stored under the reservation's key. It may be a newer release's claim, so it is not ignored. */
export class UnreadableReservation extends QuorateError {
  constructor() {
    super(
      "refused",
      `${RESERVATION_KEY} holds no reservation that this release can read; if nobody is at work, clear it with "quorate maintenance end MEMBER --force"`,
    );
  }
}

export function parseReservation({ value, modRevision, lease }: Stored): Reservation {
  const fields = fieldsOf(value);
  const clusterId = tryParseId(text(fields?.clusterId));
  const memberId = tryParseId(text(fields?.memberId));
  if (!fields || clusterId === undefined || (fields.memberId !== undefined && memberId === undefined)) {
    throw new UnreadableReservation();
  }
  return {
    token: text(fields.token),
    clusterId,
    memberId,
    memberName: text(fields.memberName),
    operation: text(fields.operation),
    holder: text(fields.holder),
    reason: text(fields.reason),
    since: text(fields.since),
    drain: fields.drain === true,
    revision: modRevision,
    lease,
  };
}

export function parseProxy({ value }: Stored): ProxyRecord | undefined {
  const fields = fieldsOf(value);
  return fields && {
    host: text(fields.host),
    pid: whole(fields.pid),
    listens: Array.isArray(fields.listens) ? fields.listens.map(text) : [],
    since: text(fields.since),
    drainAck: whole(fields.drainAck),
    remaining: whole(fields.remaining),
    holdAck: whole(fields.holdAck),
  };
}

export function parseHold({ value }: Stored): HoldRecord | undefined {
  const fields = fieldsOf(value);
  return fields && { clusterId: text(fields.clusterId), maxMs: Math.min(whole(fields.maxMs), MAX_HOLD_MS) };
}
