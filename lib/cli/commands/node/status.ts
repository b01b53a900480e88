import { describeShortage, keepReserveFor, measureRoom } from "../../../backup/store/reserve.ts";
import { printable } from "../../../core/text.ts";
import { formatDuration, formatSize, formatTime } from "../../../core/units.ts";
import { readNodeStatus } from "../../../discovery/presets/node.ts";
import { type BackupReport, readBackupReport } from "../../../node/backups/report.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { existingFolder, nodeDirFlag } from "./shared.ts";

export default defineCommand({
  summary: "say what this node is doing, and show its saved settings, its backups and its free disk space",
  description: "It asks no server. It exits 0 while the node serves, and 4 otherwise.",
  flags: nodeDirFlag,
  examples: ["quorate node status"],
  timeoutMs: TIMEOUTS.look,
  async run(context, { flags }) {
    const folder = await existingFolder(context, flags);
    const [status, running, settings] = await Promise.all([
      readNodeStatus(folder.path),
      folder.isLocked("node"),
      folder.savedFlags(),
    ]);
    const gone = await folder.ordered("left") ? "it has left its cluster" : "it is not running";
    const { state, why } = status && (running || status.state === "failed") ? status : { state: "stopped", why: gone };
    const { name = null, clusterId = null, etcdVersion = null, atMs } = status ?? {};
    const since = atMs === undefined ? null : formatTime(atMs);
    keepReserveFor(folder.dataDir);
    const [report, room] = [await readBackupReport(folder), await measureRoom(folder.dataDir)];
    const disk = room.reserveBytes > 0 && room.freeBytes < Infinity
      ? { ...room, problem: describeShortage(room) ?? null }
      : null;
    const backups = report && {
      newestSnapshot: report.newestMs === undefined ? null : formatTime(report.newestMs),
      journalLagSeconds: report.journalLagMs === undefined ? null : report.journalLagMs / 1000,
      problems: report.problems,
    };
    const pid = running ? status?.pid ?? null : null;
    context.out.result(
      { state, why, since, running, pid, name, clusterId, etcdVersion, settings, backups: backups ?? null, disk },
      [
        `${state}: ${why}`,
        ...settings!.map((word) => `  ${word}`),
        ...report ? backupLines(report) : [],
        ...disk
          ? [
            `disk: ${
              disk.problem ??
                `${formatSize(disk.freeBytes)} free, of which ${formatSize(disk.reserveBytes)} is kept for etcd`
            }`,
          ]
          : [],
      ].map(printable),
    );
    return state === "serving" ? undefined : "unavailable";
  },
});

function backupLines({ newestMs, journalLagMs, problems }: BackupReport): string[] {
  const snapshot = newestMs === undefined
    ? "there is no snapshot yet"
    : `the newest snapshot is from ${formatTime(newestMs)}`;
  const journal = journalLagMs === undefined ? "" : `, and the journal is ${formatDuration(journalLagMs)} behind`;
  return [`backups: ${snapshot}${journal}`, ...problems.map((problem) => `backups fail: ${problem}`)];
}
