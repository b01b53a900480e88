// This node's users and groups, through getent, so that those from LDAP and the like are found too.
import { QuorateError } from "../core/errors.ts";
import { quote } from "../core/text.ts";
import type { Owner } from "./files.ts";

/** `USER`, `USER:GROUP`, or their numbers. A user alone brings its own group. */
export async function findOwner(text: string, env: Record<string, string>, flag: string = "--owner"): Promise<Owner> {
  const [, user = "", group] = /^([^:]+)(?::([^:]+))?$/.exec(text.trim()) ?? [];
  const uid = await findId("passwd", user, 2, env);
  const gid = await (group ? findGroup(group, env) : findId("passwd", user, 3, env));
  if (uid !== undefined && gid !== undefined) return { uid, gid };
  throw new QuorateError("usage", `${flag}: ${quote(text)} is not a user, or user:group, of this node`);
}

export function findGroup(name: string, env: Record<string, string>): Promise<number | undefined> {
  return findId("group", name, 2, env);
}

export async function findUserName(uid: number, env: Record<string, string>): Promise<string | undefined> {
  return (await findEntry("passwd", String(uid), env))[0] || undefined;
}

async function findId(
  database: string,
  name: string,
  field: number,
  env: Record<string, string>,
): Promise<number | undefined> {
  if (!/^[^\s-]\S*$/.test(name)) return undefined;
  const id = (await findEntry(database, name, env))[field] ?? (/^\d{1,9}$/.test(name) ? name : undefined);
  return id === undefined ? undefined : Number(id);
}

async function findEntry(database: string, name: string, env: Record<string, string>): Promise<string[]> {
  const command = new Deno.Command("getent", { args: [database, name], env: { PATH: env.PATH ?? "" } });
  const { stdout } = await Promise.try(() => command.output()).catch(() => ({ stdout: undefined }));
  return new TextDecoder().decode(stdout).split(":");
}
