import { resolve } from "node:path";
import { requireRecipients } from "../../../backup/format/age.ts";
import { hasSnapshotEnding } from "../../../backup/format/names.ts";
import { type Backup, backUp, type BackupOptions } from "../../../backup/save/backup.ts";
import { exportSnapshot } from "../../../backup/save/export.ts";
import { BackupStatus } from "../../../backup/status.ts";
import { parseLocation } from "../../../backup/store/location.ts";
import type { Store } from "../../../backup/store/store.ts";
import { Cluster } from "../../../cluster/cluster.ts";
import { QuorateError } from "../../../core/errors.ts";
import { printable, quote } from "../../../core/text.ts";
import { defineCommand, TIMEOUTS } from "../../command.ts";
import type { Context } from "../../context.ts";
import { dryRunFlag, duration, text, toggle, type Values } from "../../flags.ts";
import { PipeClosed } from "../../output.ts";
import {
  baseFlag,
  encryptToFlag,
  keepFlag,
  locationArgument,
  nodeFlag,
  nodeName,
  s3Flags,
  tempDir,
  tempDirFlag,
} from "./flags.ts";
import type { OwnBackups } from "./own.ts";
import { findOwnBackups, openLocation, snapshotJson } from "./shared.ts";

const MAX_FLUSH_MS = 20_000;

const saveFlags = {
  output: text("FILE", "in place of LOCATION: one file of this name, as etcdctl saves it; - is stdout"),
  name: baseFlag,
  keep: keepFlag,
  compress: toggle("store it as a zip file, as k3s does"),
  cron: text("EXPR", 'keep running, and save on this schedule: "0 */12 * * *"'),
  follow: toggle("keep running, and journal every change beside the snapshots"),
  flushEvery: duration("with --follow: write this often (default: 1s to a folder, 10s to S3)", 100),
  encryptTo: encryptToFlag,
  allowStale: toggle("without quorum, save what the most advanced member has; it may lack the last writes"),
  dryRun: dryRunFlag,
  ...nodeFlag,
  ...tempDirFlag,
  ...s3Flags,
};

export default defineCommand({
  summary: "save a verified snapshot, and print where it went",
  description:
    "It is read from a member that is up to date, checked against etcd's SHA-256 and another member's keys, and only then named.",
  args: [{
    ...locationArgument,
    help: `${locationArgument.help}; or --output (default on a managed node: its own)`,
    optional: true,
  }],
  flags: saveFlags,
  examples: [
    "quorate snapshot save /var/backups/etcd --keep 14",
    "quorate snapshot save --output etcd.db",
    "quorate snapshot save /var/backups/etcd --follow --keep 4",
    'quorate snapshot save s3://backups/etcd --compress --keep 28 --cron "0 */6 * * *"',
  ],
  timeoutMs: TIMEOUTS.none,
  longRunning: (flags) => flags.cron !== undefined || flags.follow,
  async run(context, { args, flags }) {
    const { dryRun, cron, output, follow, flushEvery } = flags;
    if (flushEvery !== undefined && !(follow && flushEvery <= MAX_FLUSH_MS)) {
      throw new QuorateError("usage", "--flush-every needs --follow, and is at most 20s");
    }
    await requireRecipients(flags.encryptTo);
    const own = (args[0] ?? output) === undefined ? await findOwnBackups(context, flags) : undefined;
    if (own) return await saveAsNode(context, own);
    if ((args[0] === undefined) === (output === undefined)) {
      throw new QuorateError("usage", "give either LOCATION or --output FILE");
    }
    const node = nodeName(flags);
    const options = { ...flags, ...context.reporting, node, base: flags.name, tempDir: tempDir(context, flags) };
    if (output !== undefined) {
      if (cron !== undefined || follow || flags.keep !== undefined || flags.compress) {
        throw new QuorateError("usage", "--cron, --follow, --keep and --compress need a LOCATION in place of --output");
      }
      return await saveTo(context, output, options);
    }
    const location = parseLocation(args[0]);
    if (args[0] === "-" || hasSnapshotEnding(args[0])) {
      context.log.warn(`${quote(args[0])} is taken as a folder; for one file of that name, give it with --output`);
    }
    const open = (create = !dryRun, signal = context.signal): Promise<Store> =>
      openLocation(context, location, flags, create, signal);
    const save = async (cluster: Cluster, store: Store): Promise<boolean> =>
      printBackup(context, await backUp(cluster, store, options), dryRun);
    if (cron === undefined && !follow) {
      using store = await open();
      return void await save(await context.cluster(), store);
    }

    if (dryRun) throw new QuorateError("usage", "--dry-run is for one save; leave out --cron and --follow");
    const { parseSchedule } = await import("../../../workflows/schedule.ts");
    const { runScheduledBackups } = await import("../../../workflows/scheduled-backups.ts");
    const plan = { schedule: cron === undefined ? undefined : parseSchedule(cron), follow, flushEvery };
    await runScheduledBackups(plan, { access: () => context.access(), openStore: open, save }, {
      ...options,
      status: new BackupStatus(context.log),
    });
  },
});

function printBackup({ out }: Context, backup: Backup, dryRun: boolean): boolean {
  const { saved, stale, pruned, heldBack = null, catalogued } = backup;
  out.result(
    { changed: true, dryRun, ...snapshotJson(saved), stale, pruned, heldBack, catalogued },
    printable(saved.place),
  );
  return catalogued;
}

/** One more of the node's own snapshots, which its service must be able to read and prune. */
async function saveAsNode(
  context: Context,
  { node, settings, location, flags }: OwnBackups<Values<typeof saveFlags>>,
): Promise<void> {
  if (flags.cron !== undefined || flags.follow) {
    throw new QuorateError(
      "usage",
      'the node saves on its own schedule; see --snapshot-cron and --journal of "quorate node up"',
    );
  }
  const cluster = await context.cluster();
  if ((await cluster.openList()).clusterId !== flags.clusterId) {
    throw new QuorateError("usage", "this is not the node's own cluster, so give LOCATION or --output FILE");
  }
  using store = await openLocation(context, parseLocation(location), flags);
  const owner = store.s3 ? undefined : await node.owner();
  const { requireWritableBy } = await import("../../../node/service/folders.ts");
  if (owner) await requireWritableBy(owner, store.location, context.host.env);
  const backup = await backUp(cluster, store, {
    ...flags,
    ...context.reporting,
    node: flags.nodeName ?? settings.name,
    base: flags.name,
    encryptTo: flags.encryptTo.length > 0 ? flags.encryptTo : settings.snapshots.encryptTo,
    tempDir: tempDir(context, flags),
    owner,
  });
  printBackup(context, backup, flags.dryRun);
}

async function saveTo(context: Context, output: string, options: BackupOptions): Promise<void> {
  const { out } = context;
  const piped = output === "-";
  if (piped && (out.isTerminal || out.json)) {
    throw new QuorateError("usage", "--output - needs stdout for the snapshot: redirect it, and leave out --json");
  }
  if (/^\s*[a-z\d]+:\/\/|\/$/i.test(output)) {
    throw new QuorateError("usage", "--output takes a local file; leave it out for a LOCATION");
  }
  const toStdout = async (bytes: Uint8Array): Promise<void> => {
    out.write(bytes);
    await out.flush(context.signal).catch((error) => {
      throw error instanceof PipeClosed
        ? new QuorateError("failed", "the reader left before the snapshot's end")
        : error;
    });
  };
  const { saved, stale } = await exportSnapshot(await context.cluster(), piped ? toStdout : resolve(output), options);
  const facts = { ...snapshotJson(saved), stale, pruned: [], heldBack: null, catalogued: false };
  if (!piped) out.result({ changed: true, dryRun: options.dryRun, ...facts }, printable(saved.place));
}
