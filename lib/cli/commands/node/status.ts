import { printable } from "../../../core/text.ts";
import { formatDuration, formatSize, formatTime } from "../../../core/units.ts";
import type { BackupReport } from "../../../node/backups/report.ts";
import { type NodeReport, reportOnNode } from "../../../node/commands/status.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import { existingStore } from "./shared.ts";

export default defineCommand({
  summary: "say what this node is doing, and show its saved settings, its backups and its free disk space",
  description: "It asks only the node, and no other machine. It exits 0 while the node serves, and 4 otherwise.",
  flags: {},
  examples: ["quorate node status"],
  timeoutMs: TIMEOUTS.look,
  async run(context) {
    const report = await reportOnNode(await existingStore(context));
    const { state, why, running, status, flags: settings, reloadWith, backups, disk, repairs, installedEtcd } = report;
    const { name = null, clusterId = null, etcdVersion = null, atMs } = status ?? {};
    context.out.result(
      {
        state,
        why,
        since: atMs === undefined ? null : formatTime(atMs),
        running,
        pid: running && status?.pid || null,
        etcdPid: report.childPid ?? null,
        name,
        clusterId,
        etcdVersion,
        reloadNeeded: reloadWith !== undefined,
        installedEtcdVersion: installedEtcd ?? null,
        repairs: repairs.map(({ kind, atMs, what }) => ({ kind, at: formatTime(atMs), what })),
        settings,
        backups: backups ? backupsJson(backups) : null,
        disk: disk ? { ...disk, problem: disk.problem ?? null } : null,
      },
      [
        `${state}: ${why}`,
        ...settings.map((word) => `  ${word}`),
        ...reloadWith ? [`the installed quorate is not the one that runs; to change over, run: ${reloadWith}`] : [],
        ...report.oldUnit ? ["etcd would still die with this node, until you run: quorate node up"] : [],
        ...installedEtcd
          ? [`etcd ${installedEtcd} is installed, and ${etcdVersion} runs; to change over, run: quorate node restart`]
          : [],
        ...repairs.map(({ atMs, what }) => `by itself, at ${formatTime(atMs)}: ${what}`),
        ...backups ? backupLines(backups) : [],
        ...disk ? [diskLine(disk)] : [],
      ].map(printable),
    );
    return state === "serving" ? undefined : "unavailable";
  },
});

function backupsJson({ newestMs, journalLagMs, problems }: BackupReport): Record<string, unknown> {
  return {
    newestSnapshot: newestMs === undefined ? null : formatTime(newestMs),
    journalLagSeconds: journalLagMs === undefined ? null : journalLagMs / 1000,
    problems,
  };
}

function diskLine({ problem, freeBytes, reserveBytes }: NonNullable<NodeReport["disk"]>): string {
  return `disk: ${problem ?? `${formatSize(freeBytes)} free, of which ${formatSize(reserveBytes)} is kept for etcd`}`;
}

function backupLines({ newestMs, journalLagMs, problems }: BackupReport): string[] {
  const snapshot = newestMs === undefined
    ? 'the node knows of no snapshot yet; "quorate snapshot list LOCATION" looks without it'
    : `the newest snapshot is from ${formatTime(newestMs)}`;
  const journal = journalLagMs === undefined ? "" : `, and the journal is ${formatDuration(journalLagMs)} behind`;
  return [`backups: ${snapshot}${journal}`, ...problems.map((problem) => `backups fail: ${problem}`)];
}
