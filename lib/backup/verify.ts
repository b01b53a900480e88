import { QuorateError } from "../core/errors.ts";
import { printable } from "../core/text.ts";
import { formatSize } from "../core/units.ts";
import { garbageCounter } from "../sys/garbage.ts";
import type { Reporting } from "../sys/log.ts";
import { type Identities, needsIdentity } from "./format/age.ts";
import { BoltReader, HEAD_BYTES } from "./format/bolt.ts";
import { SnapshotCheck } from "./format/checksum.ts";
import { type Contents, readContents } from "./format/contents.ts";
import { recordName } from "./format/names.ts";
import { openPacked, type Packing, packingOf, readHead } from "./format/packing.ts";
import type { SnapshotRecord } from "./format/record.ts";
import { chunksAhead, Damage, pagedSource, type Problem, sha256OfSource, type Source } from "./format/source.ts";
import { describeFile, type Found } from "./inventory.ts";
import { Scratch } from "./store/scratch.ts";
import { placeOf, type Store } from "./store/store.ts";
import { requireRoom, type RoomOptions } from "./store/writable.ts";

const MAX_UNPACKED_BYTES = 128e9;
// A copy of a live database has up to 16 MiB that it does not use yet.
const MAX_SPARE_BYTES = 32 * 1024 * 1024;

export interface Checked {
  sha256: string;
  /** A database with no checksum, which was let through. */
  bare: boolean;
  compressed: boolean;
  packing?: Packing;
  /** Absent for a compressed file that was not unpacked: its pages cannot be read out of order. */
  contents?: Contents;
}

export type Verified = Found & Checked;

export interface VerifyOptions extends Reporting, RoomOptions {
  /** Accept a copy of `member/snap/db`. Default: false. */
  allowBare?: boolean;
  /** Gets the verified bytes, unpacked. */
  copyTo?: Scratch;
  /** Refuse a snapshot whose record names another cluster. */
  clusterId?: string;
  /** Without them, an encrypted snapshot can only be checked against its record. */
  identityFile?: Identities;
  /** For a snapshot that was just built, and has no record beside it. */
  builtRecord?: SnapshotRecord;
}

/** Reads every byte, and throws a `Damage` unless they make a whole snapshot. */
export async function checkSource(source: Source, options: VerifyOptions): Promise<Checked> {
  const { signal, progress, copyTo } = options;
  const packed = await openPacked(source, signal, options.identityFile);
  const compressed = packed !== undefined;
  const check = new SnapshotCheck();
  const countGarbage = garbageCounter();
  let size = packed ? undefined : source.size;
  for await (const chunk of packed?.chunks ?? chunksAhead(source, signal)) {
    countGarbage(chunk.length);
    signal.throwIfAborted();
    check.update(chunk);
    if (size === undefined && check.size >= HEAD_BYTES) size = await unpackedSize(check, copyTo);
    if (size !== undefined && Math.max(check.size, packed?.size ?? 0) > size + MAX_SPARE_BYTES) {
      throw new Damage("database", `it unpacks to far more than the ${formatSize(size)} of the database in it`);
    }
    await copyTo?.append(chunk);
    if (size) progress.show(`verifying ${formatSize(check.size)} of ${formatSize(size)}`, check.size / size);
  }
  const verdict = check.finish(options);
  const plain = await copyTo?.finish() ?? (compressed ? undefined : source);
  return { ...verdict, compressed, packing: packed?.packing, contents: plain && await readContents(plain) };
}

/** A few megabytes can unpack to terabytes, so the database's first pages set the limit. */
async function unpackedSize({ usedBytes }: SnapshotCheck, copyTo: Scratch | undefined): Promise<number> {
  if (usedBytes === undefined) throw new Damage("database", "its first pages are damaged");
  if (usedBytes > MAX_UNPACKED_BYTES) {
    throw new Damage("database", `it unpacks to over the limit of ${formatSize(MAX_UNPACKED_BYTES)}`);
  }
  if (copyTo) await requireRoom(copyTo.folder, usedBytes, copyTo.room);
  return usedBytes;
}

export async function verifySnapshot(store: Store, name: string, options: VerifyOptions): Promise<Verified> {
  const place = placeOf(store, name);
  using source = await store.open(name);
  if (!source) {
    throw new QuorateError(
      "not-found",
      `there is no snapshot at ${place}; "quorate snapshot list" shows what there is`,
    );
  }
  const found = await describeFile(store, { name, size: source.size, modifiedMs: source.modifiedMs });
  if (options.builtRecord) {
    [found.record, found.createdMs] = [options.builtRecord, Date.parse(options.builtRecord.createdAt)];
  }
  if (found.problem && !found.record) options.log.warn(`${place}: ${found.problem}, so the record is ignored`);
  const { clusterId } = options;
  const recordedId = found.record?.clusterId;
  if (clusterId !== undefined && recordedId !== clusterId) {
    if (recordedId) {
      throw new QuorateError("refused", `${place} is of cluster ${recordedId}, not of ${clusterId} (--cluster-id)`);
    }
    options.log.warn(`${place} has no record to check --cluster-id against`);
  }
  try {
    const checked =
      await (await isSealed(source, options) ? checkSealed(source, found, options) : checkSource(source, options));
    if (found.record && found.record.sha256 !== checked.sha256) {
      throw new Damage("record", `it is whole, but is another snapshot than ${recordName(name)} describes`);
    }
    return { ...found, ...checked, ...checked.packing === "age" && { compressed: found.record?.compressed ?? false } };
  } catch (error) {
    throw blameSnapshot(error, place);
  }
}

export function blameSnapshot(error: unknown, place: string): unknown {
  if (!(error instanceof Damage)) return error;
  const remedy = REMEDIES[error.problem] ?? "use another copy or another snapshot";
  return new Damage(error.problem, `${printable(place)}: ${error.message}; ${remedy}`);
}

/** It is encrypted, and we have no key. */
export async function isSealed(source: Source, { identityFile }: VerifyOptions): Promise<boolean> {
  return !identityFile && packingOf(await readHead(source)) === "age";
}

async function checkSealed(source: Source, { place, record }: Found, options: VerifyOptions): Promise<Checked> {
  if (options.copyTo || !record?.encryptedSha256) throw needsIdentity(place);
  if ((await sha256OfSource(source, options.signal)).toString("hex") !== record.encryptedSha256) {
    throw new Damage("checksum", "its content does not match the SHA-256 in its record, so it is damaged");
  }
  return { sha256: record.sha256, bare: false, compressed: record.compressed, packing: "age" };
}

/** Its pages can be read in any order only in a plain file on this machine. */
export async function needsCopy(store: Store, name: string): Promise<boolean> {
  if (store.s3) return true;
  using source = await store.open(name);
  return source !== undefined && packingOf(await readHead(source)) !== undefined;
}

export function describeBare({ place }: Found): string {
  return `${place} has no checksum, and may lack the writes that were only in the WAL`;
}

export interface OpenedSnapshot extends AsyncDisposable {
  snapshot: Verified & { contents: Contents };
  reader: BoltReader;
}

/** Verifies a snapshot, and opens it for reading. A copy, if it needs one, has no name on the disk. */
export async function openSnapshot(
  store: Store,
  name: string,
  options: VerifyOptions & { tempDir: string },
): Promise<OpenedSnapshot> {
  await using held = new AsyncDisposableStack();
  const copy = await needsCopy(store, name)
    ? held.use(await Scratch.create(options.tempDir, "read", false, options))
    : undefined;
  const snapshot = await verifySnapshot(store, name, { ...options, copyTo: copy });
  if (snapshot.bare) options.log.warn(describeBare(snapshot));
  const file = copy?.file ?? held.use(await Deno.open(snapshot.place));
  const reader = await BoltReader.open(await pagedSource(file, options.signal));
  const kept = held.move();
  return {
    snapshot: { ...snapshot, contents: snapshot.contents! },
    reader,
    [Symbol.asyncDispose]: () => kept.disposeAsync(),
  };
}

const REMEDIES: Partial<Record<Problem, string>> = {
  "no-checksum":
    'if it is all there is, the kv commands and du read it, and "snapshot restore --skip-hash-check" takes it',
  "not-a-snapshot": "give a file from quorate, etcdctl or k3s",
  record: "if it was replaced on purpose, delete that record",
};
