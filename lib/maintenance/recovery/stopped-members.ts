// The logs of members that do not run: which is the most complete, and keeping all of that one.
import { join } from "node:path";
import { QuorateError, systemReason } from "../../core/errors.ts";
import { quote } from "../../core/text.ts";
import { checkLog, commitWholeLog, readCommitLimit } from "../../etcd/wal-checksums.ts";
import { compareLogs, isLogInUse, readWalPosition, type WalOwner, type WalPosition } from "../../etcd/wal.ts";

/** The path is a data folder, a copy of its `member` folder, or a `--wal-dir`. */
async function findLog(path: string): Promise<{ walDir: string; position: WalPosition }> {
  for (const walDir of ["member/wal", "wal", "."].map((inner) => join(path, inner))) {
    const position = await readWalPosition(walDir);
    if (position) return { walDir, position };
  }
  throw new QuorateError("not-found", `${quote(path)} holds no log of etcd's; if etcd has a --wal-dir, give that`);
}

/** The most complete log first, and damaged ones last. */
export async function rankFolders(paths: string[]): Promise<(WalPosition & { path: string; damaged: boolean })[]> {
  const folders = await Promise.all(paths.map(async (path) => {
    const { walDir, position } = await findLog(path);
    return { path, ...position, damaged: await checkLog(walDir) === "damaged" };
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
  const { walDir, position } = await findLog(path);
  if (await isLogInUse(walDir)) throw new QuorateError("refused", `etcd is using ${quote(path)}; stop it first`);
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
