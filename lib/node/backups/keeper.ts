// Runs a node's snapshots and journal, and keeps track of how they and its disk are doing.
import { backUp, type BackupOptions } from "../../backup/save/backup.ts";
import { BackupStatus } from "../../backup/status.ts";
import { proveWritable } from "../../backup/store/probe.ts";
import { describeShortage, keepReserveFor, measureRoom } from "../../backup/store/reserve.ts";
import type { Store } from "../../backup/store/store.ts";
import { messageOf } from "../../core/errors.ts";
import { formatTime } from "../../core/units.ts";
import { runScheduledBackups } from "../../workflows/scheduled-backups.ts";
import { noProgress } from "../../sys/log.ts";
import { sleepUnlessAborted } from "../../sys/time.ts";
import { backupsOutdatedAt } from "../rules/authority.ts";
import { digestOf } from "../rules/state.ts";
import { withOwnKeys } from "../settings/s3-keys.ts";
import type { LocalNode } from "../local/local-node.ts";
import type { NodeEntry } from "../state/entries.ts";
import { openOwnLocation } from "./location.ts";
import { BACKUP_REPORT_FORMAT, type BackupReport, REPORT_EVERY_MS } from "./report.ts";

const RETRY_MS = 15_000;
// Each try leaves a marker in a bucket with versioning.
const TRY_EVERY_MS = { folder: RETRY_MS, s3: 900_000 };
const LOOK_EVERY_MS = 500;
const DISK_EVERY_MS = 2000;
/** A save that hangs never fails. */
const OVERDUE_MS = 3600_000;
const MAX_ENTRY_TEXT = 500;
const FREE_STEP = 0.1;

export class BackupKeeper {
  /** For the node's entry in etcd. Each changes seldom, since every change of the entry is a write. */
  readonly forEntry: Pick<NodeEntry, "backupProblem" | "diskProblem" | "freeBytes"> = {};
  #status: BackupStatus;
  #startedMs = Date.now();
  #tried = false;
  #unwritable?: string;

  constructor(readonly node: LocalNode, readonly env: Record<string, string>) {
    this.#status = new BackupStatus(node.log);
    keepReserveFor(node.store.pathOf("data"));
  }

  /** Never rejects: a location that fails is no reason to stop etcd. */
  async run(signal: AbortSignal): Promise<void> {
    [this.#status, this.#startedMs] = [new BackupStatus(this.node.log), Date.now()];
    await Promise.all([
      this.#keepTryingLocation(signal),
      this.#keepSaving(signal),
      this.#keepReporting(signal),
      this.#watchDisk(signal),
    ]);
  }

  /** Under a base name of its own, so that the schedule does not prune it. Gives its place. */
  async saveBeforeUpgrade(signal: AbortSignal): Promise<string> {
    using store = await this.#open(true, signal);
    using cluster = this.node.connect(signal);
    return (await backUp(cluster, store, { ...await this.#options(signal), base: "before-upgrade" })).saved.place;
  }

  get report(): BackupReport {
    const { newestMs, journalLagMs } = this.#status;
    return {
      pid: Deno.pid,
      settings: digestOf(this.node.configuration),
      atMs: Date.now(),
      tried: this.#tried,
      unwritable: this.#unwritable,
      newestMs,
      journalLagMs: journalLagMs === undefined ? undefined : Math.max(0, Math.round(journalLagMs)),
      problems: [...new Set(this.#problems().values())],
    };
  }

  #problems(): Map<string, string> {
    const { problems, newestMs } = this.#status;
    const dueMs = this.node.settings.snapshots.schedule(newestMs ?? this.#startedMs);
    if (problems.size === 0 && Date.now() > Math.max(dueMs, this.#startedMs) + OVERDUE_MS) {
      problems.set("save", `the snapshot that was due at ${formatTime(dueMs)} is not saved yet`);
    }
    return problems;
  }

  async #open(create: boolean, signal: AbortSignal): Promise<Store> {
    const { settings, configuration, log } = this.node;
    const env = withOwnKeys(configuration, this.env);
    return await openOwnLocation(settings, { signal, log, progress: noProgress, env, create });
  }

  async #options(signal: AbortSignal): Promise<BackupOptions> {
    const { node, node: { settings: { name, snapshots: { keep, encryptTo } } } } = this;
    const plain = { base: "quorate", compress: false, allowStale: false, dryRun: false };
    return {
      signal,
      log: node.log,
      progress: noProgress,
      ...plain,
      node: name,
      keep,
      encryptTo,
      tempDir: await node.store.makeFolder("temp"),
    };
  }

  /** The next save may be hours away. A folder that has gone is not made again, since its disk may be unmounted. */
  async #keepTryingLocation(signal: AbortSignal): Promise<void> {
    const everyMs = TRY_EVERY_MS["folder" in this.node.settings.snapshots.location ? "folder" : "s3"];
    let create = true;
    do {
      try {
        using store = await this.#open(create, signal);
        create = false;
        await proveWritable(store, this.node.settings.name, (await this.#options(signal)).tempDir);
        this.#status.setProblem("location", this.#unwritable = undefined);
      } catch (error) {
        if (signal.aborted) return;
        this.#unwritable = messageOf(error);
        this.#status.setProblem("location", `no backups can be saved: ${this.#unwritable}`, error);
      }
      this.#tried = true;
    } while (await sleepUnlessAborted(this.#unwritable === undefined ? everyMs : RETRY_MS, signal));
  }

  async #keepSaving(signal: AbortSignal): Promise<void> {
    const { node } = this;
    do {
      try {
        const options = { ...await this.#options(signal), status: this.#status };
        await runScheduledBackups(node.settings.snapshots, {
          access: () => Promise.resolve(node.access()),
          openStore: (create, signal) => this.#open(create, signal),
          save: async (cluster, store) => (await backUp(cluster, store, options)).catalogued,
          outdatedAtMs: () => backupsOutdatedAt(node.authority!),
        }, options);
      } catch (error) {
        if (!signal.aborted) this.#status.setProblem("save", `no backups can be saved: ${messageOf(error)}`, error);
      }
    } while (await sleepUnlessAborted(RETRY_MS, signal));
  }

  async #keepReporting(signal: AbortSignal): Promise<void> {
    let [subjects, written, writtenAt] = ["", "", -Infinity];
    do {
      const problems = this.#problems();
      if (String([...problems.keys()]) !== subjects) {
        subjects = String([...problems.keys()]);
        this.forEntry.backupProblem = problems.values().next().value?.slice(0, MAX_ENTRY_TEXT);
      }
      const { report } = this;
      this.node.journalLagMs = report.journalLagMs;
      const news = String([subjects, report.tried, report.newestMs, report.journalLagMs === undefined]);
      if (news === written && performance.now() - writtenAt < REPORT_EVERY_MS) continue;
      [written, writtenAt] = [news, performance.now()];
      await this.node.store.writeReport("backups", BACKUP_REPORT_FORMAT.encode(report, 2))
        .catch((error) => this.node.log.warn(messageOf(error)));
    } while (await sleepUnlessAborted(LOOK_EVERY_MS, signal));
  }

  async #watchDisk(signal: AbortSignal): Promise<void> {
    do {
      const [room, entry] = [await measureRoom(this.node.store.pathOf("data")), this.forEntry];
      const shortage = describeShortage(room);
      if (shortage && !entry.diskProblem) this.node.log.warn(shortage);
      entry.diskProblem = shortage && (entry.diskProblem ?? shortage);
      const movedBytes = Math.abs(room.freeBytes - (entry.freeBytes ?? -Infinity));
      if (room.freeBytes < Infinity && movedBytes > FREE_STEP * (room.freeBytes + room.reserveBytes)) {
        entry.freeBytes = room.freeBytes;
      }
    } while (await sleepUnlessAborted(DISK_EVERY_MS, signal));
  }
}
