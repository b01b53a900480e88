// The logs of members that do not run: which is the most complete, and keeping all of that one.
import { join } from "node:path";
import { QuorateError, systemReason } from "../../core/errors.ts";
import { quote } from "../../core/text.ts";
import { findEtcdWithFile } from "../../etcd/local-etcds.ts";
import { commitWholeLog, isLogDamaged } from "../../etcd/wal-checksums.ts";
import { compareLogs, readWalPosition, walFiles, type WalOwner, type WalPosition } from "../../etcd/wal.ts";

/** The path is a data folder, a copy of its `member` folder, or a `--wal-dir`. */
async function findLog(path: string): Promise<{ walDir: string; position: WalPosition; damaged: boolean }> {
  for (const walDir of ["member/wal", "wal", "."].map((inner) => join(path, inner))) {
    const position = await readWalPosition(walDir);
    if (position) return { walDir, position, damaged: await isLogDamaged(walDir) };
  }
  throw new QuorateError("not-found", `${quote(path)} holds no log of etcd's; if etcd has a --wal-dir, give that`);
}

/** The most complete log first, and damaged ones last. */
export async function rankFolders(paths: string[]): Promise<(WalPosition & { path: string; damaged: boolean })[]> {
  const folders = await Promise.all(paths.map(async (path) => {
    const { position, damaged } = await findLog(path);
    return { path, ...position, damaged };
  }));
  const stranger = folders.find(({ clusterId }) => clusterId !== folders[0].clusterId);
  if (!stranger) return folders.sort((a, b) => +a.damaged - +b.damaged || compareLogs(b, a) || b.commit - a.commit);
  const both = [folders[0], stranger].map(({ path, clusterId }) => `${quote(path)} is of cluster ${clusterId}`);
  throw new QuorateError("refused", `${both.join(", but ")}, so they cannot be ranked`);
}

/** Marks the whole log as committed. `entries` is how many were not. */
export async function commitStoppedLog(
  path: string,
  dryRun: boolean,
): Promise<WalOwner & { index: number; entries: number }> {
  const { walDir, position, damaged } = await findLog(path);
  const running = await findEtcdWithFile((await walFiles(walDir)).at(-1)!);
  if (running) throw new QuorateError("refused", `etcd (pid ${running.pid}) is using ${quote(path)}; stop it first`);
  if (damaged) {
    const remedy = "rebuild from another member, or restore a snapshot";
    throw new QuorateError("refused", `the log in ${quote(path)} is damaged; ${remedy}`);
  }
  if (!dryRun) {
    await commitWholeLog(walDir, (await Deno.stat(walDir)).uid!).catch((cause) => {
      if (cause instanceof QuorateError) throw cause;
      throw new QuorateError("failed", `cannot write the log in ${quote(path)}: ${systemReason(cause)}`, { cause });
    });
  }
  // A last entry that a power cut has torn is gone by now.
  const { clusterId, memberId, index } = (await readWalPosition(walDir))!;
  return { clusterId, memberId, index, entries: Math.max(0, index - position.commit) };
}
