// The logs of members that do not run: which is the most complete, and keeping all of that one.
import { readdir } from "node:fs/promises";
import { dirname, join } from "node:path";
import { readAppliedIndex } from "../backup/format/contents.ts";
import { Damage, fileSource } from "../backup/format/source.ts";
import { QuorateError, systemReason } from "../core/errors.ts";
import { quote } from "../core/text.ts";
import { type CheckedLog, checkLog, commitWholeLog } from "../etcd/wal-checksums.ts";
import { compareLogs, isLogInUse, type WalOwner, type WalPosition } from "../etcd/wal.ts";

/**
 * The path is a data folder, a copy of its `member` folder, or a `--wal-dir`. A `mismatch` says why the log does not go
 * with the database beside it.
 */
async function findLog(path: string): Promise<CheckedLog & { walDir: string; mismatch?: string }> {
  for (const walDir of ["member/wal", "wal", "."].map((inner) => join(path, inner))) {
    // The database first, in case etcd runs.
    const database = join(walDir, "../snap/db");
    const [applied] = await Promise.allSettled([appliedIndexIn(database)]);
    const log = await checkLog(walDir);
    if (!log) continue;
    if (applied.status === "rejected") {
      throw new QuorateError("usage", `cannot read ${quote(database)}: ${systemReason(applied.reason)}`);
    }
    const { index } = log.position;
    const mismatch = applied.value === "damaged"
      ? `the database in ${quote(path)} is damaged or missing`
      : applied.value > index
      ? `the log in ${quote(path)} ends at entry ${index}, and its database has entry ${applied.value}`
      : undefined;
    return { ...log, walDir, mismatch };
  }
  throw new QuorateError("not-found", `${quote(path)} holds no log of etcd's; if etcd has a --wal-dir, give that`);
}

/** A `--wal-dir` has no database beside it, which gives 0. */
async function appliedIndexIn(database: string): Promise<number | "damaged"> {
  try {
    using file = await Deno.open(database);
    return await readAppliedIndex(await fileSource(file));
  } catch (error) {
    if (error instanceof Damage) return "damaged";
    if (!(error instanceof Deno.errors.NotFound)) throw error;
    // After raft's first snapshot, etcd no longer makes the database from its log.
    const beside = await readdir(dirname(database)).catch((): string[] => []);
    return beside.some((name) => name.endsWith(".snap")) ? "damaged" : 0;
  }
}

/** The most complete log first, and damaged ones last. */
export async function rankFolders(paths: string[]): Promise<(WalPosition & { path: string; damaged: boolean })[]> {
  const folders = await Promise.all(paths.map(async (path) => {
    const { position, verdict, mismatch } = await findLog(path);
    return { path, ...position, damaged: mismatch !== undefined || verdict === "damaged" };
  }));
  const stranger = folders.find(({ clusterId }) => clusterId !== folders[0].clusterId);
  if (!stranger) return folders.sort((a, b) => +a.damaged - +b.damaged || compareLogs(b, a) || b.commit - a.commit);
  const both = [folders[0], stranger].map(({ path, clusterId }) => `${quote(path)} is of cluster ${clusterId}`);
  throw new QuorateError("refused", `${both.join(", but ")}, so they cannot be ranked`);
}

/** Marks the log as committed. `entries` is how many were not, and `leftOut` how many still are not. */
export async function commitStoppedLog(
  path: string,
  dryRun: boolean,
): Promise<WalOwner & { entries: number; leftOut: number }> {
  const { walDir, position, verdict, commitLimit: limit, mismatch } = await findLog(path);
  if (await isLogInUse(walDir)) throw new QuorateError("refused", `etcd is using ${quote(path)}; stop it first`);
  // etcd 3.4 would rebuild from it, and give the members that join afterwards only what the log holds.
  if (mismatch) {
    const remedy = "rebuild from another member, or restore a snapshot; " +
      '"quorate snapshot restore --skip-hash-check" also takes a sound copy of snap/db';
    throw new QuorateError("refused", `${mismatch}; ${remedy}`);
  }
  // Where the log really ends is for etcd to say, which keeps a copy of what it cuts.
  if (verdict !== "sound") {
    const remedy = "start etcd once as it is, so that it mends what it can, stop it, and run this again; " +
      "if it does not start, rebuild from another member or restore a snapshot";
    throw new QuorateError("refused", `the log in ${quote(path)} is torn or damaged; ${remedy}`);
  }
  const { clusterId, memberId, index, commit } = position;
  try {
    if (!dryRun) await commitWholeLog(walDir, (await Deno.stat(walDir)).uid!);
  } catch (cause) {
    if (cause instanceof QuorateError) throw cause;
    throw new QuorateError("failed", `cannot write the log in ${quote(path)}: ${systemReason(cause)}`, { cause });
  }
  return { clusterId, memberId, entries: limit - commit, leftOut: Math.max(0, index - limit) };
}
