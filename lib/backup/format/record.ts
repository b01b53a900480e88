import { type Member, tryParseId } from "../../core/member.ts";
import { field, RecordFormat } from "../../core/record.ts";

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
  /** Of an encrypted file as it is stored, so that it can be checked without the key. */
  encryptedSha256?: string;
  /** age's public keys. */
  encryptedTo?: string[];
  /** An absolute path or `s3://bucket/key`. */
  place: string;
  s3Endpoint?: string;
  /** In a journal: when it had been read, on the chain's own clock, and which users and roles it holds. */
  chainMs?: number;
  authVersion?: number;
}

const texts = field.listOf(field.text);
const id = field.textThat((text) => tryParseId(text) === text);

const members = field.listOf(
  field.object<RecordedMember>({ id, name: field.text, peerUrls: texts, clientUrls: texts, learner: field.flag }),
);

export function recordedMember({ id, name, peerUrls, clientUrls, learner }: RecordedMember): RecordedMember {
  return { id, name, peerUrls, clientUrls, learner };
}

/** In a journal's segment. */
export const MEMBERS_FORMAT = new RecordFormat<{ members: RecordedMember[] }>({
  subject: "the member list",
  version: 1,
  maxBytes: MAX_RECORD_BYTES,
  fields: { members },
});

export const SNAPSHOT_FORMAT = new RecordFormat<SnapshotRecord>({
  subject: "its record",
  version: RECORD_VERSION,
  keepsUnknown: true,
  maxBytes: MAX_RECORD_BYTES,
  fields: {
    version: () => RECORD_VERSION,
    name: field.text,
    base: field.text,
    node: field.text,
    createdAt: field.textThat((text) => /^\d{4}-\d\d-\d\dT/.test(text) && !Number.isNaN(Date.parse(text))),
    clusterId: id,
    memberId: id,
    etcdVersion: field.text,
    members,
    revision: field.count,
    size: field.count,
    sha256: field.textThat((text) => /^[\da-f]{64}$/.test(text)),
    compressed: field.flag,
    encryptedTo: field.optional(texts),
    encryptedSha256: field.optional(field.text),
    place: field.text,
    s3Endpoint: field.optional(field.text),
    chainMs: field.optional(field.count),
    authVersion: field.optional(field.count),
  },
});

export function formatRecord(record: SnapshotRecord): string {
  return `${SNAPSHOT_FORMAT.encode(record)}\n`;
}
