import { QuorateError } from "../core/errors.ts";
import { printable } from "../core/text.ts";
import { formatSize } from "../core/units.ts";
import { garbageCounter } from "../sys/garbage.ts";
import type { Reporting } from "../sys/log.ts";
import { SnapshotCheck } from "./format/checksum.ts";
import { type Contents, readContents } from "./format/contents.ts";
import { recordName } from "./format/names.ts";
import { chunksOf, Damage, type Problem, type Source } from "./format/source.ts";
import { isZip, openZip } from "./format/zip.ts";
import { describeFile, type Found } from "./inventory.ts";
import type { Scratch } from "./store/scratch.ts";
import { placeOf, type Store } from "./store/store.ts";

export interface Checked {
  sha256: string;
  /** A database with no checksum, which was let through. */
  bare: boolean;
  compressed: boolean;
  /** Absent for a zip that was not unpacked: its pages cannot be read out of order. */
  contents?: Contents;
}

export type Verified = Found & Checked;

export interface VerifyOptions extends Reporting {
  /** Accept a copy of `member/snap/db`. Default: false. */
  allowBare?: boolean;
  /** Gets the verified bytes, unpacked. */
  copyTo?: Scratch;
  /** Refuse a snapshot whose record names another cluster. */
  clusterId?: string;
}

/** Reads every byte, and throws a `Damage` unless they make a whole snapshot. */
export async function checkSource(source: Source, options: VerifyOptions): Promise<Checked> {
  const { signal, progress, copyTo } = options;
  const compressed = await isZip(source);
  const { size, chunks } = compressed
    ? await openZip(source, signal)
    : { size: source.size, chunks: chunksOf(source, signal) };
  const check = new SnapshotCheck();
  const countGarbage = garbageCounter();
  for await (const chunk of chunks) {
    countGarbage(chunk.length);
    signal.throwIfAborted();
    check.update(chunk);
    await copyTo?.append(chunk);
    progress.show(`verifying ${formatSize(check.size)} of ${formatSize(size)}`, check.size / size);
  }
  const verdict = check.finish(options);
  const plain = await copyTo?.finish() ?? (compressed ? undefined : source);
  return { ...verdict, compressed, contents: plain && await readContents(plain) };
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
    const checked = await checkSource(source, options);
    if (found.record && found.record.sha256 !== checked.sha256) {
      throw new Damage("record", `it is whole, but is another snapshot than ${recordName(name)} describes`);
    }
    return { ...found, ...checked };
  } catch (error) {
    if (!(error instanceof Damage)) throw error;
    const remedy = REMEDIES[error.problem] ?? "use another copy or another snapshot";
    throw new Damage(error.problem, `${printable(place)}: ${error.message}; ${remedy}`);
  }
}

const REMEDIES: Partial<Record<Problem, string>> = {
  "no-checksum": 'if it is all there is, "snapshot restore --skip-hash-check" takes it',
  "not-a-snapshot": "give a file from quorate, etcdctl or k3s",
  record: "if it was replaced on purpose, delete that record",
};
