// etcd's users and roles.
import { Buffer } from "node:buffer";
import type { CallOptions, EtcdClient } from "./client.ts";
import { etcdSaid } from "./errors.ts";
import { prefixRange } from "./kv.ts";

/** etcd's own name for the user, and the role, that may do everything. */
export const ROOT = "root";

export interface Grant {
  key: string;
  /** For all the keys that start so. */
  prefix: boolean;
  writes: boolean;
}

export type AuthChange =
  | { do: "add-role" | "delete-role"; role: string }
  | { do: "grant" | "revoke"; role: string; grant: Grant }
  /** Without a password, only a certificate can be that user. */
  | { do: "add-user"; user: string; password?: string }
  | { do: "delete-user"; user: string }
  | { do: "give-role"; user: string; role: string }
  | { do: "enable" };

export async function listRoles(client: EtcdClient, options: CallOptions): Promise<string[]> {
  return (await client.rpc(options).auth.roleList()).roles;
}

export async function listUsers(client: EtcdClient, options: CallOptions): Promise<string[]> {
  return (await client.rpc(options).auth.userList()).users;
}

/** Nothing, if there is no such user. */
export function rolesOfUser(client: EtcdClient, name: string, options: CallOptions): Promise<string[] | undefined> {
  return client.rpc(options).auth.userGet({ name }).then(({ roles }) => roles, unlessAbsent);
}

/** Nothing, if there is no such role. Ranges that are neither one key nor a prefix are left out. */
export async function grantsOfRole(
  client: EtcdClient,
  role: string,
  options: CallOptions,
): Promise<Grant[] | undefined> {
  const reply = await client.rpc(options).auth.roleGet({ role }).catch(unlessAbsent);
  return reply?.perm.flatMap(({ permType, key, range_end: end }) => {
    const prefix = end.length > 0;
    if (prefix && !prefixRange(key).end.equals(end)) return [];
    return { key: key.toString(), prefix, writes: permType !== "Read" };
  });
}

/** etcd 3.4 has no such call, and may panic on it. */
export async function isAuthEnabled(client: EtcdClient, options: CallOptions): Promise<boolean> {
  return (await client.rpc(options).auth.authStatus()).enabled;
}

function unlessAbsent(error: unknown): undefined {
  if (!etcdSaid(error, "name not found")) throw error;
}

/** It does no harm when it arrives twice, or when somebody else has just done the same. */
export async function changeAuth(client: EtcdClient, change: AuthChange, options: CallOptions): Promise<void> {
  await send(client, change, options).catch((error) => {
    if (!etcdSaid(error, "already exists", "name not found", "permission is not granted")) throw error;
  });
}

function send(client: EtcdClient, change: AuthChange, options: CallOptions): Promise<unknown> {
  const { auth } = client.rpc(options);
  const keysOf = ({ key, prefix }: Grant): { key: Buffer; range_end: Buffer } => (
    { key: Buffer.from(key), range_end: prefix ? prefixRange(key).end : Buffer.alloc(0) }
  );
  switch (change.do) {
    case "add-role":
      return auth.roleAdd({ name: change.role });
    case "delete-role":
      return auth.roleDelete({ role: change.role });
    case "grant": {
      const permType = change.grant.writes ? "Readwrite" as const : "Read" as const;
      const perm = { ...keysOf(change.grant), permType };
      return auth.roleGrantPermission({ name: change.role, perm });
    }
    case "revoke":
      return auth.roleRevokePermission({ role: change.role, ...keysOf(change.grant) });
    case "add-user": {
      const { user: name, password } = change;
      return auth.userAdd({ name, password, options: { no_password: password === undefined } });
    }
    case "delete-user":
      return auth.userDelete({ name: change.user });
    case "give-role":
      return auth.userGrantRole({ user: change.user, role: change.role });
    case "enable":
      return auth.authEnable();
  }
}
