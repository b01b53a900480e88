import { QuorateError } from "../core/errors.ts";
import { type Member, tryParseId } from "../core/member.ts";
import { decodeText } from "../core/text.ts";

export const RECORD_VERSION = 1;
export const MAX_RECORD_BYTES = 256_000;

export type RecordedMember = Pick<Member, "id" | "name" | "peerUrls" | "clientUrls" | "learner">;

/** What is known of one snapshot. It is stored beside the file, and copied to etcd. */
export interface SnapshotRecord {
  version: typeof RECORD_VERSION;
  name: string;
  base: string;
  /** The node that saved it. */
  node: string;
  createdAt: string;
  clusterId: string;
  /** The member that it was read from. */
  memberId: string;
  etcdVersion: string;
  members: RecordedMember[];
  revision: number;
  /** Of the file as it is stored. */
  size: number;
  /** etcd's own: of the database, without the 32 bytes that hold it, and before compression. */
  sha256: string;
  compressed: boolean;
  /** An absolute path or `s3://bucket/key`. */
  place: string;
  s3Endpoint?: string;
}

type Checks<T> = Record<keyof T, (value: unknown) => boolean>;

const isText = (value: unknown): value is string => typeof value === "string";
const isTexts = (value: unknown): boolean => Array.isArray(value) && value.every(isText);
const isId = (value: unknown): boolean => isText(value) && tryParseId(value) === value;
const isCount = (value: unknown): boolean => Number.isSafeInteger(value) && (value as number) >= 0;
const isBoolean = (value: unknown): boolean => typeof value === "boolean";

const MEMBER_CHECKS: Checks<RecordedMember> = {
  id: isId,
  name: isText,
  peerUrls: isTexts,
  clientUrls: isTexts,
  learner: isBoolean,
};

const RECORD_CHECKS: Checks<SnapshotRecord> = {
  version: (value) => value === RECORD_VERSION,
  name: isText,
  base: isText,
  node: isText,
  createdAt: (value) => isText(value) && /^\d{4}-\d\d-\d\dT/.test(value) && !Number.isNaN(Date.parse(value)),
  clusterId: isId,
  memberId: isId,
  etcdVersion: isText,
  members: (value) => Array.isArray(value) && value.every((member) => !badField(member, MEMBER_CHECKS)),
  revision: isCount,
  size: isCount,
  sha256: (value) => isText(value) && /^[\da-f]{64}$/.test(value),
  compressed: isBoolean,
  place: isText,
  s3Endpoint: (value) => value === undefined || isText(value),
};

function badField<T>(value: unknown, checks: Checks<T>): string | undefined {
  const fields = Object(value) as Record<string, unknown>;
  return Object.keys(checks).find((field) => !checks[field as keyof T](fields[field]));
}

/** Fields that it does not know are kept, so a later release may add some within version 1. */
export function parseRecord(bytes: Uint8Array): SnapshotRecord {
  let value: { version?: unknown } | null;
  try {
    value = JSON.parse(decodeText(bytes));
  } catch {
    throw new QuorateError("usage", "its record is not JSON");
  }
  if (typeof value?.version === "number" && value.version > RECORD_VERSION) {
    throw new QuorateError("usage", `its record has version ${value.version}, which needs a newer quorate`);
  }
  const field = badField(value, RECORD_CHECKS);
  if (field) throw new QuorateError("usage", `its record has no valid "${field}"`);
  return value as SnapshotRecord;
}

export function formatRecord(record: SnapshotRecord): string {
  return `${JSON.stringify(record)}\n`;
}
