// What a node tells of its backups: to the commands beside it in a file, and to Prometheus.
import { field, RecordFormat } from "../../core/record.ts";
import { type Reading, reading } from "../../inspect/gauges.ts";
import type { NodeStore } from "../state/store.ts";

export interface BackupReport {
  /** With the digest of its settings, this tells which run of the node it is about. */
  pid: number;
  settings: string;
  atMs: number;
  /** The node has tried to write to its location. */
  tried: boolean;
  /** Why it could not. */
  unwritable?: string;
  newestMs?: number;
  /** Absent with no journal, and while another node writes it. */
  journalLagMs?: number;
  problems: string[];
}

export const BACKUP_REPORT_FORMAT = new RecordFormat<BackupReport>({
  subject: "the node's backups.json",
  version: 1,
  fields: {
    pid: field.count,
    settings: field.text,
    atMs: field.count,
    tried: field.flag,
    unwritable: field.optional(field.text),
    newestMs: field.optional(field.count),
    journalLagMs: field.optional(field.count),
    problems: field.listOf(field.text),
  },
});

/** A running node writes it at least this often. */
export const REPORT_EVERY_MS = 30_000;

/** Nothing, unless the node that runs now has written it. */
export async function readBackupReport(store: NodeStore): Promise<BackupReport | undefined> {
  const [report, status] = await Promise.all([
    store.readText("backups").then((text) => BACKUP_REPORT_FORMAT.tryDecode(text ?? "")),
    store.readStatus(),
  ]).catch(() => []);
  if (!report || report.pid !== status?.pid || report.settings !== status.settings) return undefined;
  if (!await store.isRunning()) return undefined;
  if (Date.now() - report.atMs <= 4 * REPORT_EVERY_MS || status.state !== "serving") return report;
  return {
    ...report,
    problems: [...report.problems, "the node has stopped reporting on its backups; its disk may be full"],
  };
}

export function backupReportReadings({ problems, newestMs, journalLagMs }: BackupReport): Reading[] {
  const seconds = (ms?: number): number | undefined => ms === undefined ? undefined : ms / 1000;
  return [
    ...reading(
      "quorate_node_backups_failing",
      "1 while this node's snapshots or journal fail.",
      +(problems.length > 0),
    ),
    ...reading(
      "quorate_node_snapshot_timestamp_seconds",
      "When this node took its newest snapshot.",
      seconds(newestMs),
    ),
    ...reading(
      "quorate_journal_lag_seconds",
      "How far the journal that this node writes is behind.",
      seconds(journalLagMs),
    ),
  ];
}
