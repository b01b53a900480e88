import { QuorateError } from "../core/errors.ts";
import { field, RecordFormat } from "../core/record.ts";
import type { KeyValue } from "../etcd/kv.ts";

export const RESERVATION_KEY = "/quorate/v1/reservation";
export const HOLD_KEY = "/quorate/v1/hold";
export const PROXIES_PREFIX = "/quorate/v1/proxies/";

/** The operation after which a member is restarted. */
export const MAINTENANCE = "maintenance";

/** No key can make a proxy hold its clients for longer. */
export const MAX_HOLD_MS = 2000;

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
  /** The boot of the holder's machine, where the holder is that machine and the reservation outlives its command. */
  boot?: string;
  /** The process of the `maintenance run` that has it. */
  runner?: string;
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
  /** The IDs of the members that turn away a client of its which another member accepts. Absent if there are none. */
  failing?: string[];
  /** One such client. */
  failingClient?: string;
}

export interface HoldRecord {
  clusterId: string;
  maxMs: number;
}

const text = field.orElse(field.text, "");
const count = field.orElse(field.count, 0);

export const RESERVATION_FORMAT = new RecordFormat<ReservationRecord>({
  subject: "the reservation",
  version: 1,
  fields: {
    token: text,
    clusterId: field.id,
    memberId: field.optional(field.id),
    memberName: text,
    operation: text,
    holder: text,
    reason: text,
    since: text,
    drain: field.orElse(field.flag, false),
    boot: field.orElse(field.optional(field.text), undefined),
    runner: field.orElse(field.optional(field.text), undefined),
  },
});

export const PROXY_FORMAT = new RecordFormat<ProxyRecord>({
  subject: "a proxy's record",
  version: 1,
  fields: {
    host: text,
    pid: count,
    listens: field.orElse(field.listOf(text), []),
    since: text,
    drainAck: count,
    remaining: count,
    holdAck: count,
    failing: field.orElse(field.optional(field.listOf(field.id)), undefined),
    failingClient: field.orElse(field.optional(field.text), undefined),
  },
});

export const HOLD_FORMAT = new RecordFormat<HoldRecord>({
  subject: "the hold",
  version: 1,
  fields: { clusterId: text, maxMs: (value) => Math.min(count(value) as number, MAX_HOLD_MS) },
});

/** Something is stored under the reservation's key. It may be a newer release's claim, so it is not ignored. */
export class UnreadableReservation extends QuorateError {
  constructor(readonly revision: number) {
    super(
      "refused",
      `${RESERVATION_KEY} holds no reservation that this release can read; if nobody is at work, clear it with "quorate maintenance end MEMBER --force"`,
    );
  }
}

export function parseReservation({ value, modRevision, lease }: Stored): Reservation {
  const record = RESERVATION_FORMAT.tryDecode(value);
  if (!record) throw new UnreadableReservation(modRevision);
  return { ...record, revision: modRevision, lease };
}
