// `client enforce`.
import { AGAIN } from "../../../cluster/cluster.ts";
import type { ListedView } from "../../../cluster/view.ts";
import type { Operation } from "../../../coordination/operation.ts";
import { QuorateError } from "../../../core/errors.ts";
import { permissionsFixFor } from "../../../core/etcd-version.ts";
import { memberLabel } from "../../../core/member.ts";
import { plural, printable } from "../../../core/text.ts";
import { listUsers, rolesOfUser, ROOT } from "../../../etcd/users.ts";
import { readIssuedClients } from "../../../inspect/issued-clients.ts";
import { newPrivateKey } from "../../../net/x509.ts";
import type { Reporting } from "../../../sys/log.ts";
import { changeUsers, isEnforced } from "../../clients/users.ts";
import { readNodeTokens } from "../../pki/access.ts";
import { holdAuthority, requireUpgradedNodes } from "../../pki/held-authority.ts";
import type { Authority } from "../../rules/authority.ts";
import { isRemoved } from "../../rules/clients.ts";
import { lockedOut, planEnforcing } from "../../rules/tenants.ts";
import type { NodeStore } from "../../state/store.ts";
import { awaitRestarts, refuseGivenFiles, requireOutageAccepted, startOnNode } from "./shared.ts";

export interface EnforceOptions extends Reporting {
  allowOutage: boolean;
  /** Lock out the clients that have no user. */
  force: boolean;
  dryRun: boolean;
}

/** The members get their shared key first, so that no login is ever one that only its own member knows. */
export async function enforceClients(store: NodeStore, options: EnforceOptions): Promise<boolean> {
  using started = await startOnNode(store, "users", options);
  const { operation, operation: { cluster, once, dryRun } } = started;
  const tokens = await readNodeTokens(store);
  let changed = false;
  return await operation.repeat<boolean>(async (view) => {
    const held = await holdAuthority(operation, view, tokens);
    const { authority, entries, store } = held;
    refuseGivenFiles(authority);
    refuseLeakyEtcd(view);
    const enforced = await isEnforced(view, cluster.longCall);
    if (!enforced) await refuseLockOut(operation, authority, options.force);
    if (!authority.jwtKey) {
      requireUpgradedNodes(operation, view, entries);
      requireOutageAccepted(view, options.allowOutage);
      requireEveryVersion(operation, view);
      if (dryRun) return true;
      changed = true;
      once.info("the nodes will now share a key for logins");
      return await store({ ...authority, jwtKey: newPrivateKey(), outageAccepted: options.allowOutage });
    }
    if (dryRun) return !enforced;
    const again = await awaitRestarts(operation, view, held, { ...options, why: "with the key for logins" });
    if (again || enforced) return again ?? changed;
    requireEveryVersion(operation, view);
    changed = true;
    once.info("turning etcd's authentication on");
    await changeUsers(
      cluster,
      planEnforcing(await rolesOfUser(cluster.anyClient(), ROOT, cluster.longCall)),
      operation,
    );
    return AGAIN;
  });
}

function refuseLeakyEtcd({ members }: ListedView): void {
  for (const member of members) {
    const fix = member.status && permissionsFixFor(member.status.version);
    if (!fix) continue;
    const fault = `etcd ${member.status!.version} on ${memberLabel(member)} lets a user get round its permissions`;
    throw new QuorateError(
      "refused",
      printable(`${fault}; first move to ${fix} or later, with "quorate node restart"`),
    );
  }
}

function requireEveryVersion(operation: Operation, { members }: ListedView): void {
  const silent = members.filter(({ status }) => !status).map(memberLabel);
  if (silent.length === 0) return;
  operation.stopAt({
    step: "wait",
    kind: operation.dryRun ? "refused" : "unavailable",
    why: `for ${silent.join(", ")} to tell its version`,
  });
}

async function refuseLockOut(
  { cluster, signal, once }: Operation,
  authority: Authority,
  force: boolean,
): Promise<void> {
  const client = cluster.anyClient();
  const entries = (await readIssuedClients(client, signal)).filter((each) => !isRemoved(authority, each));
  const users = await listUsers(client, cluster.longCall);
  const out = lockedOut(entries, users, Date.now());
  // A reset to an earlier moment takes a client's user and its entry, and keeps its name beside the CA.
  const unlisted = (authority.tenants ?? []).map(({ name }) => name)
    .filter((name) => !users.includes(name) && !out.some((each) => each.name === name));
  const all = [...out.map(({ name, node, folder }) => `${name} in ${folder} on ${node}`), ...unlisted];
  if (all.length === 0) return;
  const risk = `this would lock out ${plural(all.length, "client")} with no user (${printable(all.join(", "))})`;
  if (force) return once.warn(`forced: ${risk}`);
  const remedy = 'give each its rights with "quorate client add", or remove it; --force locks them out';
  const clients = [
    ...out.map(({ name, node, folder }) => ({ name, node, folder })),
    ...unlisted.map((name) => ({ name, node: null, folder: null })),
  ];
  throw new QuorateError("refused", `${risk}; ${remedy}`, { details: { clients } });
}
