// The service's user, and the folders beside the node's that it writes to.
import { join } from "node:path";
import { JOURNAL_FOLDER } from "../../backup/journal/chain.ts";
import { QuorateError } from "../../core/errors.ts";
import { quote } from "../../core/text.ts";
import type { Environment } from "../../discovery/choose.ts";
import { findOwner, findUserName } from "../../sys/accounts.ts";
import { type Owner, statIfExists } from "../../sys/files.ts";
import { makeOwnedFolder } from "../settings/folders.ts";
import { handOverDataFolder, isRootsForEtcd } from "../state/data-disk.ts";
import { mustRunTool, runTool } from "./systemctl.ts";
import { SERVICE_HOME, SERVICE_USER, type UnitSettings } from "./unit.ts";

/** Stands for the service's own user, before that is made. */
const NOBODY: Owner = { uid: 65534, gid: 65534 };

/** `user` is `--etcd-user`. The service's own is made if need be. */
export async function serviceUser({ user }: UnitSettings, env: Environment): Promise<Owner> {
  if (user !== undefined) return await findOwner(user, env, "--etcd-user");
  return await findOwner(SERVICE_USER, env).catch(async () => {
    await mustRunTool(
      ["systemd-sysusers", "--inline", `u ${SERVICE_USER} - "quorate etcd proxy" ${SERVICE_HOME}`],
      env,
    );
    return await findOwner(SERVICE_USER, env);
  });
}

/** Refuses one that exists, and that the service may not write to. */
export async function checkServiceFolders(unit: UnitSettings, env: Environment, dryRun: boolean): Promise<void> {
  const findUser = (): Promise<Owner> =>
    dryRun && unit.user === undefined ? findOwner(SERVICE_USER, env).catch(() => NOBODY) : serviceUser(unit, env);
  if (unit.user !== undefined) await findUser();
  // A command that ran as root may have made the journal's.
  const all = unit.writable.flatMap((path) => [path, join(path, JOURNAL_FOLDER)]);
  for (const path of [...all, ...unit.dataFolders ?? []]) {
    if (!await statIfExists(path) || await mayUse(await findUser(), "-w", path, env)) continue;
    if (!all.includes(path) && await isRootsForEtcd(path)) continue;
    throw notWritable(path, unit.user);
  }
}

export async function requireWritableBy(owner: Owner, path: string, env: Environment): Promise<void> {
  if (!await mayUse(owner, "-w", path, env)) throw notWritable(path, await findUserName(owner.uid!, env));
}

function notWritable(path: string, user: string = SERVICE_USER): QuorateError {
  const remedy = "chown it, see that it is not mounted read-only, or name a new folder inside it";
  return new QuorateError("usage", `the user ${user} may not write to ${quote(path)}; ${remedy}`);
}

/** Gives those that it has made. One that exists is not taken over, since others may use it, unless it is only etcd's. */
export async function makeServiceFolders(unit: UnitSettings, owner: Owner, env: Environment): Promise<string[]> {
  const made: string[] = [];
  for (const path of unit.writable) if (await makeOwnedFolder(path, 0o755, owner)) made.push(path);
  for (const path of unit.dataFolders ?? []) {
    if (await makeOwnedFolder(path, 0o700, owner)) made.push(path);
    else if (await isRootsForEtcd(path) && !await mayUse(owner, "-w", path, env)) await handOverDataFolder(path, owner);
  }
  return made;
}

/** For the files that somebody else renews. */
export async function requireReadable(unit: UnitSettings, paths: string[], env: Environment): Promise<void> {
  const name = unit.user ?? SERVICE_USER;
  const owner = await findOwner(name, env).catch(() => NOBODY);
  for (const path of paths) {
    if (await mayUse(owner, "-r", path, env)) continue;
    const remedy = "let it, or name one who may as --etcd-user";
    throw new QuorateError("usage", `the user ${name} may not read ${quote(path)}; ${remedy}`);
  }
}

async function mayUse({ uid, gid }: Owner, right: "-r" | "-w", path: string, env: Environment): Promise<boolean> {
  const groups = uid !== NOBODY.uid && await findUserName(uid!, env) ? "--init-groups" : "--clear-groups";
  return (await runTool(["setpriv", `--reuid=${uid}`, `--regid=${gid}`, groups, "test", right, path], env)).success;
}
