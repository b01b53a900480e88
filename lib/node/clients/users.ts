// Changes etcd's users and roles without failing anybody's call.
import type { Cluster } from "../../cluster/cluster.ts";
import { type ClusterView, membersUp } from "../../cluster/view.ts";
import { whileProxiesHold } from "../../coordination/hold.ts";
import { MAX_HOLD_MS } from "../../coordination/records.ts";
import { isAtLeast } from "../../core/etcd-version.ts";
import type { CallOptions } from "../../etcd/client.ts";
import { txn } from "../../etcd/kv.ts";
import { currentRevision } from "../../etcd/status.ts";
import {
  type AuthChange,
  changeAuth,
  type Grant,
  grantsOfRole,
  isAuthEnabled,
  listRoles,
  listUsers,
  rolesOfUser,
} from "../../etcd/users.ts";
import { clientEntryKey, readIssuedClients } from "../../inspect/issued-clients.ts";
import type { Reporting } from "../../sys/log.ts";
import type { Authority } from "../rules/authority.ts";
import { incarnationOf, isRemoved } from "../rules/clients.ts";
import { planClearing, tenantOfRole } from "../rules/tenants.ts";
import type { Issuer } from "./issuer.ts";

type Options = Pick<Reporting, "signal" | "log">;

/** Nothing, where a member may have etcd 3.4, which cannot be asked. */
export async function isEnforced(view: ClusterView, options: CallOptions): Promise<boolean | undefined> {
  const versions = membersUp(view).map(({ status }) => status?.version ?? "0");
  if (!versions.every((version) => isAtLeast(version, "3.5"))) return undefined;
  return await isAuthEnabled(membersUp(view)[0].client, options);
}

/** Whether etcd is known to turn that name away. */
export async function lacksUser({ listing }: Issuer, name: string): Promise<boolean> {
  if (!listing) return false;
  const { cluster, cluster: { view, longCall } } = listing;
  const enforced = await isEnforced(view, longCall).catch(() => false);
  return enforced === true && await rolesOfUser(cluster.anyClient(), name, longCall).catch(() => []) === undefined;
}

/** Each change fails the calls that are in flight, whoever makes them. So the proxies hold their clients meanwhile. */
export async function changeUsers(cluster: Cluster, changes: AuthChange[], options: Options): Promise<void> {
  if (changes.length === 0) return;
  const [{ view }, call] = [cluster, { ...cluster.longCall, signal: options.signal }];
  const client = cluster.anyClient();
  const work = async (): Promise<void> => {
    for (const change of changes) await changeAuth(client, change, call);
    // A member that has not applied them yet would stamp the next call with the old state.
    await Promise.allSettled(membersUp(view).map((member) => currentRevision(member.client, options.signal)));
  };
  const hold = { clusterId: view.clusterId, maxMs: MAX_HOLD_MS, risk: "the change of users may fail a call" };
  await (view.alarms.length > 0 ? work() : whileProxiesHold(client, { ...options, ...hold }, work));
}

/** Those that `client add` has made, by etcd's own roles. */
export async function readTenants(
  cluster: Cluster,
  authority: Authority,
): Promise<{ name: string; grants: Grant[] }[]> {
  const [client, call] = [cluster.anyClient(), cluster.longCall];
  const tenants: { name: string; grants: Grant[] }[] = [];
  for (const role of await listRoles(client, call)) {
    const tenant = tenantOfRole(role);
    if (!tenant || isRemoved(authority, tenant)) continue;
    tenants.push({ name: tenant.name, grants: await grantsOfRole(client, role, call) ?? [] });
  }
  return tenants;
}

/** Deletes the users, roles and entries of the clients that have been removed. Says whether there were any. */
export async function clearRemovedClients(cluster: Cluster, authority: Authority, options: Options): Promise<boolean> {
  if (!authority.removed) return false;
  const [client, call] = [cluster.anyClient(), { ...cluster.longCall, signal: options.signal }];
  const [entries, held] = [await readIssuedClients(client, options.signal), new Map<string, string[]>()];
  for (const name of (await listUsers(client, call)).filter((name) => incarnationOf(authority, name) > 0)) {
    held.set(name, await rolesOfUser(client, name, call) ?? []);
  }
  const changes = planClearing(authority, { roles: await listRoles(client, call), rolesOfUser: held, entries });
  await changeUsers(cluster, changes, options);
  // They go last, since they tell which users were made by hand.
  const stale = entries.filter((entry) => isRemoved(authority, entry));
  for (const entry of stale) await txn(client, { then: [{ delete: { key: clientEntryKey(entry) } }] }, call);
  return changes.length + stale.length > 0;
}
