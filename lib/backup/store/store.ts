import { QuorateError } from "../../core/errors.ts";
import type { Owner } from "../../sys/files.ts";
import type { Source } from "../format/source.ts";
import type { Scratch } from "./scratch.ts";

export const MAX_LISTED_FILES = 100_000;

export interface StoredFile {
  name: string;
  size: number;
  modifiedMs: number;
  /** Why it cannot be looked at. Its size and time are then 0. */
  problem?: string;
}

/** A folder, or a prefix in a bucket. Its calls end with the signal that it was opened with. */
export interface Store extends Disposable {
  /** One spelling: an absolute path, or `s3://bucket/prefix` with no final slash. */
  location: string;
  /** Absent for a folder. */
  s3?: { endpoint: string; region: string; bucket: string; prefix: string; caFile?: string };
  /** The folder was not there until this store made it. */
  made?: boolean;
  /**
   * The files directly in it, hidden ones too. It throws if it cannot name them all. With `only` there is no limit on
   * their number, since that is how a location is pruned back under it.
   */
  list(only?: (name: string) => boolean): Promise<StoredFile[]>;
  /** Undefined if there is no such file. */
  open(name: string): Promise<(Source & Disposable) | undefined>;
  /** A small file's first bytes, up to the limit. */
  readSmall(name: string, maxBytes: number): Promise<Uint8Array | undefined>;
  /**
   * Stores the record and then the finished snapshot, so that no snapshot of ours lacks one.
   * False, with nothing changed, if another save has claimed the name.
   */
  publish(name: string, snapshot: Scratch, record: string, owner?: Owner): Promise<boolean>;
  /** Stores a finished file that has no record. */
  put(name: string, file: Scratch): Promise<void>;
  /** A subfolder, which is closed by its caller. `create` makes it, but not this one. */
  within(name: string, create: boolean): Promise<Store>;
  /** A file that is already gone is no error. */
  remove(name: string): Promise<void>;
}

export function tooManyFiles(location: string): QuorateError {
  const remedy = 'run "quorate snapshot prune" for each node, or give quorate a location of its own';
  return new QuorateError("failed", `${location} has over ${MAX_LISTED_FILES} files; ${remedy}`);
}

export function placeOf(store: Pick<Store, "location">, name: string): string {
  return `${store.location.replace(/\/$/, "")}/${name}`;
}

export async function holds(store: Store, name: string): Promise<boolean> {
  using source = await store.open(name);
  return source !== undefined;
}
