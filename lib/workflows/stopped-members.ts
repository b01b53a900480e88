// The logs of members that do not run: which is the most complete, and keeping all of that one.
import { join } from "node:path";
import { readAppliedIndex } from "../backup/format/contents.ts";
import { fileSource } from "../backup/format/source.ts";
import { QuorateError, systemReason } from "../core/errors.ts";
import { quote } from "../core/text.ts";
import { checkLog, commitWholeLog, readCommitLimit, readSoundPosition } from "../etcd/wal-checksums.ts";
import { compareLogs, isLogInUse, type WalOwner, type WalPosition } from "../etcd/wal.ts";

/** The path is a data folder, a copy of its `member` folder, or a `--wal-dir`. */
async function findLog(path: string): Promise<{ walDir: string; position: WalPosition; applied: number }> {
  for (const walDir of ["member/wal", "wal", "."].map((inner) => join(path, inner))) {
    // The database first, in case etcd runs. A `--wal-dir` has none beside it.
    const applied = await appliedIndexIn(join(walDir, "../snap/db")).catch(() => 0);
    const position = await readSoundPosition(walDir);
    if (position) return { walDir, position, applied };
  }
  throw new QuorateError("not-found", `${quote(path)} holds no log of etcd's; if etcd has a --wal-dir, give that`);
}

async function appliedIndexIn(database: string): Promise<number> {
  using file = await Deno.open(database);
  return await readAppliedIndex(await fileSource(file));
}

/** The most complete log first, and damaged ones last. */
export async function rankFolders(paths: string[]): Promise<(WalPosition & { path: string; damaged: boolean })[]> {
  const folders = await Promise.all(paths.map(async (path) => {
    const { walDir, position, applied } = await findLog(path);
    return { path, ...position, damaged: applied > position.index || await checkLog(walDir) === "damaged" };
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
  const { walDir, position, applied } = await findLog(path);
  if (await isLogInUse(walDir)) throw new QuorateError("refused", `etcd is using ${quote(path)}; stop it first`);
  // etcd 3.4 would rebuild from it, and give the members that join afterwards only what the log holds.
  if (applied > position.index) {
    const why = `the log in ${quote(path)} ends at entry ${position.index}, and its database has entry ${applied}`;
    const remedy = "rebuild from another member, or restore a snapshot, or a copy of snap/db with --skip-hash-check";
    throw new QuorateError("refused", `${why}; ${remedy}`);
  }
  // Where the log really ends is for etcd to say, which keeps a copy of what it cuts.
  if (await checkLog(walDir) !== "sound") {
    const remedy = "start etcd once as it is, so that it mends what it can, stop it, and run this again; " +
      "if it does not start, rebuild from another member or restore a snapshot";
    throw new QuorateError("refused", `the log in ${quote(path)} is torn or damaged; ${remedy}`);
  }
  const [{ clusterId, memberId, index, commit }, limit] = [position, await readCommitLimit(walDir, position)];
  try {
    if (!dryRun) await commitWholeLog(walDir, (await Deno.stat(walDir)).uid!);
  } catch (cause) {
    if (cause instanceof QuorateError) throw cause;
    throw new QuorateError("failed", `cannot write the log in ${quote(path)}: ${systemReason(cause)}`, { cause });
  }
  return { clusterId, memberId, entries: limit - commit, leftOut: Math.max(0, index - limit) };
}
