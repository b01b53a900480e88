import { join } from "node:path";
import { QuorateError } from "../../core/errors.ts";
import { quote } from "../../core/text.ts";
import { isLogDamaged } from "../../etcd/wal-checksums.ts";
import { compareLogs, readWalPosition, type WalPosition } from "../../etcd/wal.ts";

/** The most complete log first, and damaged ones last. Each path is a data folder, a copy of its `member` folder, or a `--wal-dir`. */
export async function rankFolders(paths: string[]): Promise<(WalPosition & { path: string; damaged: boolean })[]> {
  const folders = await Promise.all(paths.map(async (path) => {
    for (const inner of ["member/wal", "wal", "."]) {
      const position = await readWalPosition(join(path, inner));
      if (position) return { path, ...position, damaged: await isLogDamaged(join(path, inner)) };
    }
    throw new QuorateError("not-found", `${quote(path)} holds no log of etcd's; if etcd has a --wal-dir, give that`);
  }));
  const stranger = folders.find(({ clusterId }) => clusterId !== folders[0].clusterId);
  if (!stranger) return folders.sort((a, b) => +a.damaged - +b.damaged || compareLogs(b, a) || b.commit - a.commit);
  const both = [folders[0], stranger].map(({ path, clusterId }) => `${quote(path)} is of cluster ${clusterId}`);
  throw new QuorateError("refused", `${both.join(", but ")}, so they cannot be ranked`);
}
