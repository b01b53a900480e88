// Installs and removes a node's service.
import { dirname, join } from "node:path";
import { JOURNAL_FOLDER } from "../../backup/journal/chain.ts";
import { cannotWrite } from "../../backup/store/writable.ts";
import { QuorateError } from "../../core/errors.ts";
import { printable, quote } from "../../core/text.ts";
import { findOwner } from "../../sys/accounts.ts";
import { makeParents, type Owner, statIfExists, writeAtomic } from "../../sys/files.ts";
import type { NodeFolder } from "../state/folder.ts";
import type { NodeSettings } from "../state/settings.ts";
import {
  NODE_UNIT,
  nodeDirLine,
  nodeDropIn,
  nodeUnit,
  requireVisibleToService,
  SERVICE_HOME,
  SERVICE_USER,
  type UnitSettings,
} from "./unit.ts";

const OWN_UNIT = `/etc/systemd/system/${NODE_UNIT}`;
const DROP_IN = `${OWN_UNIT}.d/node-up.conf`;
const PACKAGED_IN = ["/usr/lib", "/usr/local/lib"];
const RUNTIME_DIR = "/run/quorate";

type Environment = Record<string, string>;

async function runTool(argv: string[], env: Environment): Promise<{ success: boolean; printed: string; said: string }> {
  const command = new Deno.Command(argv[0], {
    args: argv.slice(1),
    clearEnv: true,
    env: { PATH: env.PATH ?? "/usr/bin:/bin" },
  });
  const { success, stdout, stderr } = await command.output();
  const [printed, said] = [stdout, stderr].map((bytes) => printable(new TextDecoder().decode(bytes).trim()));
  return { success, printed, said };
}

async function mustRunTool(argv: string[], env: Environment): Promise<void> {
  const { success, said } = await runTool(argv, env);
  if (!success) throw new QuorateError("failed", `${argv.slice(0, 2).join(" ")} failed: ${said}`);
}

const textOf = (path: string): Promise<string | undefined> => Deno.readTextFile(path).catch(() => undefined);

export async function isService({ path }: NodeFolder): Promise<boolean> {
  return (await textOf(DROP_IN))?.includes(nodeDirLine(path)) ?? false;
}

/** Refuses what the service could not do, before anything is changed. */
export async function planService(folder: NodeFolder, settings: NodeSettings, program: string): Promise<UnitSettings> {
  if (!await statIfExists("/run/systemd/system")) {
    throw new QuorateError("usage", "systemd does not run on this machine; give --foreground to run the node itself");
  }
  if (Deno.uid() !== 0) {
    throw new QuorateError("usage", "only root can install the service; run as root, or give --foreground");
  }
  if (await textOf(DROP_IN) !== undefined && !await isService(folder)) {
    throw new QuorateError(
      "refused",
      `${NODE_UNIT} runs a node in another folder than ${quote(folder.path)}; check --node-dir`,
    );
  }
  const { snapshots: { location }, proxy: { listen, plainListen, adminListen, plainGid, stopTimeoutMs } } = settings;
  const sockets = [...listen, ...plainListen, adminListen].flatMap((at) =>
    at?.transport === "unix" ? dirname(at.path) : []
  );
  const writable = [
    ...new Set([..."folder" in location && settings.role === "etcd" ? [location.folder] : [], ...sockets]),
  ]
    .filter((path) => path !== RUNTIME_DIR && !join(path, "/").startsWith(join(folder.path, "/")));
  const unit = { program: await Deno.realPath(program), nodeDir: folder.path, writable, gid: plainGid, stopTimeoutMs };
  requireVisibleToService(unit.program, "quorate itself, at");
  if (settings.role !== "proxy") requireVisibleToService(await Deno.realPath(settings.program), "the program");
  for (const path of [folder.path, ...writable]) requireVisibleToService(path, "the folder");
  const { s3Cacert } = settings.snapshots.s3Flags;
  if (s3Cacert !== undefined && "bucket" in location) requireVisibleToService(s3Cacert, "--s3-cacert");
  nodeDropIn(unit);
  return unit;
}

/** The unit's files that differ from what they should be. */
export async function staleUnitFiles(unit: UnitSettings): Promise<[path: string, text: string][]> {
  const packaged = await Promise.all(
    PACKAGED_IN.map((prefix) => statIfExists(`${prefix}/systemd/system/${NODE_UNIT}`)),
  );
  const files: [string, string][] = [[DROP_IN, nodeDropIn(unit)]];
  if (!packaged.some(Boolean) || await textOf(OWN_UNIT) !== undefined) files.push([OWN_UNIT, nodeUnit(unit.program)]);
  const present = await Promise.all(files.map(([path]) => textOf(path)));
  return files.filter(([, text], index) => present[index] !== text);
}

/** Makes the folders beside the node's that the service writes to, and refuses one that it may not write to. */
export async function prepareServiceFolders(unit: UnitSettings, env: Environment, dryRun: boolean): Promise<void> {
  if (unit.writable.length === 0) return;
  const owner = dryRun ? await findOwner(SERVICE_USER, env).catch(() => undefined) : await serviceUser(env);
  for (const path of owner ? unit.writable : []) {
    if (await statIfExists(path)) await requireWritableBy(owner!, path, env);
    else if (!dryRun) await makeServiceFolder(path, owner!);
    // A command that ran as root may have made it.
    if (await statIfExists(join(path, JOURNAL_FOLDER))) {
      await requireWritableBy(owner!, join(path, JOURNAL_FOLDER), env);
    }
  }
}

export async function installService(folder: NodeFolder, unit: UnitSettings, env: Environment): Promise<void> {
  const owner = await serviceUser(env);
  // A running node's files come and go, and are the service's already.
  if (!await folder.isLocked("node")) await folder.handOver(".", owner);
  for (const [path, text] of await staleUnitFiles(unit)) {
    makeParents(path);
    await writeAtomic(path, text, { mode: 0o644 });
  }
  await mustRunTool(["systemctl", "daemon-reload"], env);
  await mustRunTool(["systemctl", "enable", "--quiet", NODE_UNIT], env);
  // Otherwise it would be chance which of the two starts at the next boot.
  if ((await runTool(["systemctl", "is-enabled", "--quiet", "quorate.service"], env)).success) {
    await mustRunTool(["systemctl", "disable", "--quiet", "quorate.service"], env);
  }
}

export function startService(env: Environment): Promise<void> {
  return mustRunTool(["systemctl", "start", "--no-block", NODE_UNIT], env);
}

/** The ID of systemd's job, from the order to start until the node is ready. Each try after a failure has a new one. */
export async function pendingStart(folder: NodeFolder, env: Environment): Promise<string | undefined> {
  if (!await isService(folder)) return undefined;
  const { printed } = await runTool(["systemctl", "list-jobs", "--no-legend", "--full", NODE_UNIT], env);
  return /^(\d+) +\S+ +(re)?start /.exec(printed)?.[1];
}

export function stopService(env: Environment): Promise<void> {
  return mustRunTool(["systemctl", "stop", NODE_UNIT], env);
}

export async function removeService(env: Environment): Promise<void> {
  await runTool(["systemctl", "disable", "--quiet", NODE_UNIT], env);
  // The drop-in goes last, since it tells a rerun that there is something left to remove.
  for (const path of [OWN_UNIT, DROP_IN, dirname(DROP_IN)]) await Deno.remove(path).catch(() => {});
  await mustRunTool(["systemctl", "daemon-reload"], env);
}

async function serviceUser(env: Environment): Promise<Owner> {
  return await findOwner(SERVICE_USER, env).catch(async () => {
    await mustRunTool(
      ["systemd-sysusers", "--inline", `u ${SERVICE_USER} - "quorate etcd proxy" ${SERVICE_HOME}`],
      env,
    );
    return await findOwner(SERVICE_USER, env);
  });
}

async function makeServiceFolder(path: string, { uid, gid }: Owner): Promise<void> {
  await Promise.try(async () => {
    makeParents(path);
    await Deno.mkdir(path, { mode: 0o755 });
    await Deno.chown(path, uid, gid);
  }).catch((error) => Promise.reject(cannotWrite(path, error)));
}

/** One that exists is not taken over, since others may use it. */
export async function requireWritableBy(owner: Owner, path: string, env: Environment): Promise<void> {
  const test = new Deno.Command("test", {
    args: ["-w", path],
    uid: owner.uid!,
    gid: owner.gid!,
    env: { PATH: env.PATH ?? "" },
  });
  if ((await test.output()).success) return;
  throw new QuorateError(
    "usage",
    `the user ${SERVICE_USER} may not write to ${
      quote(path)
    }; chown it, see that it is not mounted read-only, or name a new folder inside it`,
  );
}
