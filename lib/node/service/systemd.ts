// Installs and removes a node's service.
import { dirname, join, resolve } from "node:path";
import { parseEnvironmentFile } from "../../core/environment-file.ts";
import { QuorateError } from "../../core/errors.ts";
import { quote } from "../../core/text.ts";
import type { Environment } from "../../discovery/choose.ts";
import { NODE_DROP_IN as DROP_IN } from "../../discovery/presets/node.ts";
import { STATE_FORMAT } from "../../proxy/identity/state.ts";
import { makeParents, statIfExists, writeAtomic } from "../../sys/files.ts";
import { extraStopMs } from "../settings/etcd-args.ts";
import type { NodeSettings } from "../settings/settings.ts";
import type { WantedNode } from "../settings/wanted.ts";
import type { NodeStore } from "../state/store.ts";
import { FOLDER_FLAGS, valuesOfFlag } from "../rules/flags.ts";
import { givenPathsIn } from "../rules/given-files.ts";
import { makeServiceFolders, serviceUser } from "./folders.ts";
import { removeRenewalTimer } from "./renewal-timer.ts";
import { mustRunTool, runTool, startJob, unitIs } from "./systemctl.ts";
import {
  CLEANUP_UNIT,
  cleanupUnit,
  groupLine,
  NODE_UNIT,
  nodeDirLine,
  nodeDropIn,
  nodeUnit,
  PROXY_SETTINGS,
  PROXY_UNIT,
  requireVisibleToService,
  SERVICE_HOME,
  UNIT_FOLDER,
  type UnitSettings,
  userLines,
  withGrantsOf,
  writableLine,
} from "./unit.ts";

const OWN_UNIT = `${UNIT_FOLDER}/${NODE_UNIT}`;
const CLEANUP_FILE = `${UNIT_FOLDER}/${CLEANUP_UNIT}`;
const PACKAGED_IN = ["/usr/lib", "/usr/local/lib"];
const RUNTIME_DIR = "/run/quorate";

const textOf = (path: string): Promise<string | undefined> => Deno.readTextFile(path).catch(() => undefined);

export async function isService({ path }: NodeStore): Promise<boolean> {
  return (await textOf(DROP_IN))?.includes(nodeDirLine(path)) ?? false;
}

/** By root's own drop-in. */
export async function serviceProgram(store: NodeStore): Promise<string | undefined> {
  const dropIn = await isService(store) ? await textOf(DROP_IN) : undefined;
  return /^ExecStart="?(\/.*?)"? node run /m.exec(dropIn ?? "")?.[1].replaceAll("%%", "%");
}

export async function hasOldUnit(store: NodeStore): Promise<boolean> {
  return await isService(store) && !(await textOf(DROP_IN))?.includes(CLEANUP_UNIT);
}

export async function pendingStart(store: NodeStore, env: Environment): Promise<string | undefined> {
  return await isService(store) ? await startJob(env) : undefined;
}

export async function systemdRuns(): Promise<boolean> {
  return await statIfExists("/run/systemd/system") !== undefined;
}

/** The one that the proxy's own service has last served. */
export async function clusterOfProxyService(): Promise<string | undefined> {
  const folder = parseEnvironmentFile(await textOf(PROXY_SETTINGS) ?? "").QUORATE_STATE_DIR?.trim() || SERVICE_HOME;
  return STATE_FORMAT.tryDecode(await textOf(join(folder, "state.json")) ?? "")?.clusterId;
}

/** `otherwise` is the way to do without. */
export async function requireSystemd(otherwise: string): Promise<void> {
  if (!await systemdRuns()) {
    throw new QuorateError("usage", `systemd does not run on this machine; ${otherwise}`);
  }
  if (Deno.uid() !== 0) {
    throw new QuorateError("usage", `only root can install the service; run as root, or ${otherwise}`);
  }
}

/** Refuses what the service could not do, before anything is changed. */
export async function planService(store: NodeStore, wanted: WantedNode, program: string): Promise<UnitSettings> {
  await requireSystemd("give --foreground to run the node itself");
  if (await textOf(DROP_IN) !== undefined && !await isService(store)) {
    throw new QuorateError(
      "refused",
      `${NODE_UNIT} runs a node in another folder than ${quote(store.path)}; check --node-dir`,
    );
  }
  const { settings, settings: { snapshots: { location, s3Flags }, proxy: { plainGid, stopTimeoutMs } } } = wanted;
  const folders = foldersOf(store, settings);
  const writable = [...new Set(folders.map(({ path }) => path))];
  const unit = {
    program: await Deno.realPath(program),
    nodeDir: store.path,
    writable,
    gid: plainGid,
    dataFolders: FOLDER_FLAGS.flatMap((flag) => valuesOfFlag(settings.saved, flag)),
    user: settings.etcdUser,
    dataLink: settings.dataDir || valuesOfFlag(wanted.before.flags, "--data-dir")[0]
      ? undefined
      : await linkedDataFolder(store),
    stopTimeoutMs: stopTimeoutMs + extraStopMs(settings),
  };
  if (unit.dataLink) requireVisibleToService(unit.dataLink, "etcd's folder");
  requireVisibleToService(unit.program, "quorate itself, at");
  if (settings.role !== "proxy") requireVisibleToService(await Deno.realPath(settings.program), "the program");
  for (const path of [store.path, ...writable, ...unit.dataFolders]) requireVisibleToService(path, "the folder");
  for (const path of givenPathsIn(settings.saved)) {
    requireVisibleToService(await Deno.realPath(path).catch(() => path), "the file");
  }
  if (s3Flags.s3Cacert !== undefined && "bucket" in location) requireVisibleToService(s3Flags.s3Cacert, "--s3-cacert");
  nodeDropIn(unit);
  await requireOperatorsWord(store, wanted, folders);
  return unit;
}

/** The service's user can make that link, so it counts only for a folder of that user's, or one that root has granted. */
async function linkedDataFolder(store: NodeStore): Promise<string | undefined> {
  if (!store.disk.isLink() || !await store.disk.staysInPlace()) return undefined;
  const target = resolve(store.path, await Deno.readLink(store.pathOf("data")));
  return await statIfExists(target) || (await textOf(DROP_IN))?.includes(writableLine(target)) ? target : undefined;
}

/** Those beside the node's own, each with the flag that names it. */
function foldersOf(
  store: NodeStore,
  { role, snapshots: { location }, proxy }: NodeSettings,
): { flag: string; path: string }[] {
  const listeners = {
    "--listen": proxy.listen,
    "--plain-listen": proxy.plainListen,
    "--admin-listen": [proxy.adminListen],
  };
  const ofSockets = Object.entries(listeners).flatMap(([flag, addresses]) =>
    addresses.flatMap((at) => at?.transport === "unix" ? { flag, path: dirname(at.path) } : [])
  );
  const ofBackups = "folder" in location && role === "etcd" ? [{ flag: "--snapshot-to", path: location.folder }] : [];
  return [...ofBackups, ...ofSockets]
    .filter(({ path }) => path !== RUNTIME_DIR && !join(path, "/").startsWith(join(store.path, "/")));
}

/**
 * The service's user can write the saved settings. So root gives it a folder or a group only if this command line
 * names that, or root's own drop-in has it already.
 */
async function requireOperatorsWord(
  store: NodeStore,
  { givenFlags, settings: { saved, etcdUser, proxy: { plainGid } } }: WantedNode,
  folders: { flag: string; path: string }[],
): Promise<void> {
  if (!await store.exists() || !await store.owner()) return;
  const dropIn = await textOf(DROP_IN) ?? "";
  const require = (flag: string, line: string, what: string): void => {
    if (valuesOfFlag(givenFlags, flag).length > 0 || dropIn.includes(line)) return;
    const remedy = `if that is right, give ${flag} again, and otherwise --unset ${flag.slice(2)}`;
    throw new QuorateError("refused", `only the service's own saved settings ask for ${what}; ${remedy}`);
  };
  for (const { flag, path } of folders) {
    if (!await statIfExists(path)) require(flag, writableLine(path), `the new folder ${quote(path)}`);
  }
  for (const flag of FOLDER_FLAGS) {
    for (const path of valuesOfFlag(saved, flag)) require(flag, writableLine(path), `the folder ${quote(path)}`);
  }
  if (etcdUser !== undefined) require("--etcd-user", userLines(etcdUser), `the user ${etcdUser}`);
  if (plainGid !== undefined) require("--plain-group", groupLine(plainGid), `the group ${plainGid}`);
}

/** The unit's files that differ from what they should be. */
export async function staleUnitFiles(unit: UnitSettings): Promise<[path: string, text: string][]> {
  const packaged = await Promise.all(
    PACKAGED_IN.map((prefix) => statIfExists(`${prefix}/systemd/system/${NODE_UNIT}`)),
  );
  const files: [string, string][] = [[CLEANUP_FILE, cleanupUnit()], [DROP_IN, nodeDropIn(unit)]];
  if (!packaged.some(Boolean) || await textOf(OWN_UNIT) !== undefined) files.push([OWN_UNIT, nodeUnit(unit.program)]);
  const present = await Promise.all(files.map(([path]) => textOf(path)));
  return files.filter(([, text], index) => present[index] !== text);
}

/** With `onTrial`, the sandbox keeps what it had too. Gives the way to take the unit and the new folders back. */
export async function installService(
  store: NodeStore,
  unit: UnitSettings,
  env: Environment,
  onTrial: boolean,
): Promise<() => Promise<void>> {
  const owner = await serviceUser(unit, env);
  // A running node's files come and go, and are the service's already.
  if (!await store.isRunning()) await store.handOver(owner);
  const made = await makeServiceFolders(unit, owner, env);
  const earlier = new Map<string, string | undefined>();
  for (const [path, text] of await staleUnitFiles(unit)) {
    earlier.set(path, await textOf(path));
    makeParents(path);
    await writeAtomic(path, path === DROP_IN && onTrial ? withGrantsOf(earlier.get(path) ?? "", text) : text, {
      mode: 0o644,
    });
  }
  await mustRunTool(["systemctl", "daemon-reload"], env);
  await mustRunTool(["systemctl", "enable", "--quiet", NODE_UNIT], env);
  // Otherwise it would be chance which of the two starts at the next boot.
  if (await unitIs("enabled", PROXY_UNIT, env)) await mustRunTool(["systemctl", "disable", "--quiet", PROXY_UNIT], env);
  return async () => {
    for (const [path, text] of earlier) if (text !== undefined) await writeAtomic(path, text, { mode: 0o644 });
    for (const path of made) await Deno.remove(path).catch(() => {});
    await mustRunTool(["systemctl", "daemon-reload"], env);
  };
}

export async function removeService(env: Environment): Promise<void> {
  await runTool(["systemctl", "disable", "--quiet", NODE_UNIT], env);
  await runTool(["systemctl", "stop", CLEANUP_UNIT], env);
  await removeRenewalTimer(env);
  // The drop-in goes last, since it tells a rerun that there is something left to remove.
  for (const path of [CLEANUP_FILE, OWN_UNIT, DROP_IN, dirname(DROP_IN)]) await Deno.remove(path).catch(() => {});
  await mustRunTool(["systemctl", "daemon-reload"], env);
}
