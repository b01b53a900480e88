import { QuorateError } from "../core/errors.ts";
import type { Credentials } from "../etcd/wire/transport.ts";
import { readSecret } from "../sys/files.ts";
import type { AccessSettings } from "./access.ts";
import { type Environment, foreign } from "./choose.ts";

/** The user and password for etcd's own authentication, if there are any. */
export async function findCredentials(
  settings: Pick<AccessSettings, "user" | "passwordFile">,
  env: Environment,
): Promise<Credentials | undefined> {
  const inherited = etcdctlLogin(env);
  const user = settings.user ?? inherited.user;
  if (user === undefined) {
    if (settings.passwordFile === undefined) return undefined;
    throw new QuorateError("usage", "--password-file needs --user");
  }
  if (settings.passwordFile !== undefined) {
    return { user, password: await readSecret(settings.passwordFile, "the password file") };
  }
  const password = env.ETCDCTL_PASSWORD || (user === inherited.user ? inherited.password : undefined);
  if (password) return { user, password };
  // The name is not shown, because it may have a password in it.
  throw new QuorateError(
    "usage",
    user.includes(":")
      ? "--user takes a name only, since others can read a command line; put the password in --password-file"
      : "the user has no password; give --password-file, or set ETCDCTL_PASSWORD",
  );
}

/** As in etcdctl, the variable is `user:password` unless the password has a variable of its own. */
function etcdctlLogin(env: Environment): Partial<Credentials> {
  const text = foreign(env, "ETCDCTL_USER")?.value;
  const colon = text?.indexOf(":") ?? -1;
  if (text === undefined || colon < 0 || env.ETCDCTL_PASSWORD) return { user: text };
  return { user: text.slice(0, colon), password: text.slice(colon + 1) };
}
