// Whether users or roles have changed, which no watch shows.
import { isAtLeast } from "../core/etcd-version.ts";
import type { CallOptions, EtcdClient } from "./client.ts";
import { etcdSaid } from "./errors.ts";
import { readClusterVersion, readMetrics } from "./http.ts";
import { valueOf } from "./metrics-page.ts";
import { currentRevision } from "./status.ts";

/**
 * Twice etcd's auth revision, plus 1 while authentication is on. It rises with every change, since `auth enable` is
 * the only one that leaves that revision alone.
 */
export type AuthVersion = number;

export function authVersionOf(authRevision: number, enabled: boolean): AuthVersion {
  return 2 * authRevision + Number(enabled);
}

export function isAuthOn(version: AuthVersion): boolean {
  return version % 2 === 1;
}

/** What the cluster had at one instant. */
export interface AuthStatus {
  revision: number;
  version: AuthVersion;
}

/** Gives nothing if it cannot tell this time. */
export type AskAuthStatus = (options: CallOptions) => Promise<AuthStatus | undefined>;

/**
 * `versions` are those of all members, where known. The call AuthStatus goes through the log, and a member with etcd
 * 3.4 may panic on it, so it is used only where there is surely none.
 */
export async function authStatusAsker(
  client: EtcdClient,
  versions: (string | undefined)[],
  signal: AbortSignal,
): Promise<AskAuthStatus> {
  const known = versions.map((version) => version ?? "0");
  const hasCall = known.every((version) => isAtLeast(version, "3.5")) ||
    known.some((version) => isAtLeast(version, "3.6")) ||
    isAtLeast(await readClusterVersion(client, signal) ?? "0", "3.5");
  if (!hasCall) return metricAsker(client);
  return async (options) => {
    const reply = await client.rpc(options).auth.authStatus();
    return { revision: Number(reply.header.revision), version: authVersionOf(+reply.authRevision, reply.enabled) };
  };
}

/** The metric is read on both sides of a quorum read, so that it belongs to that revision. */
function metricAsker(client: EtcdClient): AskAuthStatus {
  let last: AuthVersion | undefined;
  const read = async (options: CallOptions): Promise<AuthVersion | undefined> => {
    const page = await readMetrics(client.endpoint, client.transport, options.signal);
    const authRevision = valueOf(page, "etcd_debugging_auth_revision");
    if (authRevision === undefined) return undefined;
    // While authentication is on, each such login puts a warning in etcd's log.
    const enabled = last === authVersionOf(authRevision, true) ||
      await client.rpc(options).auth.authenticate({ name: "", password: "" }).then(() => true, (error) => {
        if (!etcdSaid(error, "authentication is not enabled", "authentication failed")) throw error;
        return etcdSaid(error, "authentication failed");
      });
    return last = authVersionOf(authRevision, enabled);
  };
  return async (options) => {
    // The first try only finds out that there was a change.
    for (const _ of [1, 2]) {
      const before = last ?? await read(options);
      const revision = await currentRevision(client, options.signal);
      const version = await read(options);
      if (version === undefined) return undefined;
      if (version === before) return { revision, version };
    }
  };
}

/** One line for each user with its roles, and for each role with its permissions. etcd tells no passwords. */
export async function describeAccess(client: EtcdClient, options: CallOptions): Promise<string[]> {
  const { auth } = client.rpc(options);
  const lines: string[] = [];
  for (const name of (await auth.userList()).users) {
    lines.push(`the user ${name} with the roles ${JSON.stringify((await auth.userGet({ name })).roles)}`);
  }
  for (const role of (await auth.roleList()).roles) {
    const grants = (await auth.roleGet({ role })).perm.map((
      { permType, key, range_end },
    ) => [permType, key.toString("latin1"), range_end.toString("latin1")]);
    lines.push(`the role ${role} with the permissions ${JSON.stringify(grants)}`);
  }
  return lines;
}
