// `node up`, where there is a systemd.
import { QuorateError } from "../../core/errors.ts";
import { commandLine } from "../../core/steps.ts";
import { type NodeStatus, readNodeStatus } from "../../discovery/presets/node.ts";
import type { Reporting } from "../../sys/log.ts";
import { sleep } from "../../sys/time.ts";
import { requireUsableLocation, unusableLocation, withOwnKeys } from "../backups/location.ts";
import { readBackupReport } from "../backups/report.ts";
import type { NodeFolder } from "../state/folder.ts";
import { serviceEnvironment } from "./environment.ts";
import { removeNodeMember } from "./leave.ts";
import { connectAsNode } from "../state/local-node.ts";
import { refuseIfDialled } from "../member/mistakes.ts";
import { requireFreePorts } from "../node.ts";
import { MEMORY_FORMAT } from "../state/records.ts";
import { askOwnNode, awaitServing } from "../state/requests.ts";
import type { NodeSettings } from "../state/settings.ts";
import {
  installService,
  isService,
  pendingStart,
  planService,
  prepareServiceFolders,
  staleUnitFiles,
  startService,
  stopService,
} from "./systemd.ts";

const POLL_MS = 100;
const TRY_MS = 30_000;

/** What the command line asks of a node, on top of what it has saved. Nothing has been written. */
export interface WantedNode {
  settings: NodeSettings;
  /** The secrets differ from those in the folder. */
  newSecrets: boolean;
  saveSecrets(): Promise<void>;
  token: string;
  /** Those that were given now. */
  s3Credentials?: string;
  /** It is told another place for its backups, or other keys. One that it has had may be down without stopping it. */
  newLocation: boolean;
}

export interface UpOptions extends Reporting {
  /** quorate's own file. */
  program: string;
  env: Record<string, string>;
  rejoin: boolean;
  noWait: boolean;
  allowOutage: boolean;
  dryRun: boolean;
}

/** What only the operator's own `node up` allows, each for one use. */
export async function leaveOrders(folder: NodeFolder, { peers, role }: NodeSettings, rejoin: boolean): Promise<void> {
  const [memory, left] = [await folder.read("memory.json", MEMORY_FORMAT), await folder.ordered("left")];
  const founds = role === "etcd" && peers.length === 1 && !await folder.hasData() && (!memory?.been || left || rejoin);
  await folder.setOrder("found", founds);
  if (rejoin || (left && role === "proxy")) await folder.setOrder("rejoin", true);
  await folder.setOrder("left", false);
}

export async function bringUp(
  folder: NodeFolder,
  wanted: WantedNode,
  options: UpOptions,
): Promise<{ changed: boolean; status?: NodeStatus }> {
  const { settings } = wanted;
  const { env, log, dryRun } = options;
  const unit = await planService(folder, settings, options.program);
  const beganMs = Date.now();
  // Before the lock, which a start that ends meanwhile will hold.
  const pending = await pendingStart(folder, env) !== undefined;
  const running = await folder.isLocked("node");
  if (running && !await isService(folder)) {
    throw new QuorateError("refused", "this node runs in the foreground; stop that first");
  }
  const status = running ? await readNodeStatus(folder.path) : undefined;
  // Without an etcd that may be part of a quorum, it can be stopped at once.
  const active = status !== undefined && !["failed", "out", "stopped"].includes(status.state);
  const wantedDigest = await folder.digest(settings.saved);
  const differs = wanted.newSecrets || status?.settings !== wantedDigest;
  const rejoin = options.rejoin && status?.state !== "serving";
  if (options.rejoin && !rejoin) log.info("this node serves, so --rejoin is left out");
  if (active && settings.role === "etcd" && status.program && status.program !== settings.program) {
    const command = commandLine("quorate", "node", "restart", "--etcd", settings.program);
    throw new QuorateError(
      "refused",
      `this node runs ${commandLine(status.program)}; to change that, with its checks, run: ${command}`,
    );
  }
  if (!running && !await isService(folder)) await requireFreePorts(settings);
  const newUnit = (await staleUnitFiles(unit)).length > 0;
  const restarts = differs || rejoin || newUnit;
  const asSaved = !wanted.newSecrets && await folder.savedDigest() === wantedDigest;
  // To begin a slow start again at each rerun could keep it from ever ending.
  const underWay = pending && !active && asSaved && !rejoin && !newUnit && !await folder.ordered("left");
  const changed = !underWay && (restarts || !active);
  if (settings.role === "proxy" && await folder.hasData()) {
    using cluster = await connectAsNode(folder, options);
    if (cluster) await removeNodeMember(folder, cluster, options);
  }
  await refuseIfDialled(folder, settings);
  if (wanted.newLocation && "bucket" in settings.snapshots.location) {
    const keys = await withOwnKeys(folder, settings, await serviceEnvironment(), wanted.s3Credentials);
    await requireUsableLocation(settings, { ...options, env: keys });
  }
  await prepareServiceFolders(unit, env, dryRun);
  if (dryRun) return { changed };
  if (!active && !underWay && await isService(folder)) await stopService(env);
  const sinceMs = underWay ? beganMs : changed ? Date.now() : 0;
  await wanted.saveSecrets();
  await leaveOrders(folder, settings, rejoin);
  if (!active) await folder.saveFlags(settings.saved);
  await installService(folder, unit, env);
  if (active && restarts) {
    await askOwnNode(
      folder,
      { flags: settings.saved, allowOutage: options.allowOutage, force: false, patienceMs: 0 },
      options,
    );
  } else await startService(env);
  // Taken again, since it covers the secrets that were just saved.
  const digest = await folder.digest(settings.saved);
  if (options.noWait) return { changed };
  const serving = await awaitServing(folder, { digest, sinceMs }, options);
  if (settings.role === "etcd") await hearOfBackups(folder, wanted, options);
  return { changed, status: serving };
}

/** Only the service itself can show that its sandbox lets it write there. */
async function hearOfBackups(
  folder: NodeFolder,
  { newLocation }: WantedNode,
  { signal, log }: Reporting,
): Promise<void> {
  let report = await readBackupReport(folder);
  for (const giveUpAt = performance.now() + TRY_MS; newLocation && !report?.tried && performance.now() < giveUpAt;) {
    report = await sleep(POLL_MS, signal).then(() => readBackupReport(folder));
  }
  if (newLocation && report?.unwritable) throw unusableLocation(`${report.unwritable}; it serves all the same`);
  for (const problem of report?.problems ?? []) log.warn(problem);
}
