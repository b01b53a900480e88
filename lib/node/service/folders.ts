// The service's user, and the folders beside the node's that it writes to.
import { lchown } from "node:fs/promises";
import { join } from "node:path";
import { JOURNAL_FOLDER } from "../../backup/journal/chain.ts";
import { cannotWrite } from "../../backup/store/writable.ts";
import { QuorateError } from "../../core/errors.ts";
import { quote } from "../../core/text.ts";
import { findOwner } from "../../sys/accounts.ts";
import { makeParents, type Owner, statIfExists } from "../../sys/files.ts";
import { mustRunTool } from "./systemctl.ts";
import { SERVICE_HOME, SERVICE_USER } from "./unit.ts";

type Environment = Record<string, string>;

export async function serviceUser(env: Environment): Promise<Owner> {
  return await findOwner(SERVICE_USER, env).catch(async () => {
    await mustRunTool(
      ["systemd-sysusers", "--inline", `u ${SERVICE_USER} - "quorate etcd proxy" ${SERVICE_HOME}`],
      env,
    );
    return await findOwner(SERVICE_USER, env);
  });
}

/** Refuses one that exists, and that the service may not write to. */
export async function checkServiceFolders(paths: string[], env: Environment, dryRun: boolean): Promise<void> {
  // A command that ran as root may have made the journal's.
  const all = paths.flatMap((path) => [path, join(path, JOURNAL_FOLDER)]);
  for (const path of all) {
    if (!await statIfExists(path)) continue;
    const owner = dryRun ? await findOwner(SERVICE_USER, env).catch(() => undefined) : await serviceUser(env);
    if (owner) await requireWritableBy(owner, path, env);
  }
}

/** Gives those that it has made. */
export async function makeServiceFolders(paths: string[], { uid, gid }: Owner): Promise<string[]> {
  const made: string[] = [];
  for (const path of paths) {
    if (await statIfExists(path)) continue;
    await Promise.try(async () => {
      makeParents(path);
      await Deno.mkdir(path, { mode: 0o755 });
      await lchown(path, uid!, gid!);
    }).catch((error) => Promise.reject(cannotWrite(path, error)));
    made.push(path);
  }
  return made;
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
