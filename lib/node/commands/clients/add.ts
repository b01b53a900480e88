// `client add`.
import { randomBytes } from "node:crypto";
import { AGAIN } from "../../../cluster/cluster.ts";
import type { Operation } from "../../../coordination/operation.ts";
import { QuorateError } from "../../../core/errors.ts";
import { type Grant, grantsOfRole, rolesOfUser, ROOT } from "../../../etcd/users.ts";
import { checkClientFolder, issueClient, type IssueOptions, type IssueRequest } from "../../clients/issue.ts";
import { openIssuer } from "../../clients/issuer.ts";
import { changeUsers, clearRemovedClients, isEnforced, readTenants } from "../../clients/users.ts";
import { readNodeTokens } from "../../pki/access.ts";
import { holdAuthority, requireUpgradedNodes, type Tokens } from "../../pki/held-authority.ts";
import { incarnationOf } from "../../rules/clients.ts";
import {
  describeOtherRights,
  describeOverlap,
  grantsFor,
  MAX_TENANTS,
  planTenant,
  tenantRole,
  type TenantWish,
} from "../../rules/tenants.ts";
import { nobodyCompacts } from "../../settings/agreement.ts";
import type { NodeStore } from "../../state/store.ts";
import { refuseGivenFiles, startOnNode } from "./shared.ts";

const PASSWORD_BYTES = 24;
/** Each holds everybody's calls for a moment. */
const MAX_TRIES = 10;
const NO_COMPACTION = "kube-apiserver may not compact as this client, and no node does, so the database would fill; " +
  'run "quorate node up --unset compact-interval" on each node, or give --force if something else compacts';

export type AddRequest = TenantWish & Omit<IssueRequest, "tenant">;

export async function addClient(
  store: NodeStore,
  request: AddRequest,
  options: IssueOptions,
): Promise<{ changed: boolean; untilMs: number; enforced?: boolean }> {
  if (request.name === ROOT) throw new QuorateError("usage", `${ROOT} is the nodes' own user; choose another name`);
  const grants = grantsFor(request);
  using started = await startOnNode(store, "users", { ...options, dryRun: request.dryRun });
  const { operation } = started;
  {
    using issuer = await openIssuer(store, options);
    refuseGivenFiles(issuer.authority);
    await checkClientFolder(issuer, { ...request, tenant: {} });
  }
  const user = await makeUser(operation, await readNodeTokens(store), request, grants);
  using issuer = await openIssuer(store, options);
  const tenant = { password: request.noCn ? `${user.password}\n` : undefined };
  const files = await issueClient(store, issuer, { ...request, tenant }, options);
  return {
    changed: user.changed || files.changed,
    untilMs: files.untilMs,
    enforced: await isEnforced(operation.cluster.view, operation.cluster.longCall),
  };
}

/** The same line may run on several nodes at once. */
function makeUser(
  operation: Operation,
  tokens: Tokens,
  { name, kind, noCn, force }: AddRequest,
  grants: Grant[],
): Promise<{ changed: boolean; password?: string }> {
  const { cluster, dryRun, once } = operation;
  let [changed, tries] = [false, 0];
  return operation.repeat(async (view) => {
    const { authority, entries, store } = await holdAuthority(operation, view, tokens);
    requireUpgradedNodes(operation, view, entries);
    if (!dryRun) await clearRemovedClients(cluster, authority, operation);
    const [{ tenants = [] }, role] = [authority, tenantRole(name, incarnationOf(authority, name))];
    const [client, call] = [cluster.anyClient(), cluster.longCall];
    const present = { roles: await rolesOfUser(client, name, call), grants: await grantsOfRole(client, role, call) };
    const known = tenants.find((each) => each.name === name);
    const password = known?.password ?? (noCn ? randomBytes(PASSWORD_BYTES).toString("hex") : undefined);
    const recorded = known !== undefined && known.password === password;
    const changes = planTenant({ user: name, role, password, grants }, present);
    const gains = changes.flatMap((each) => each.do === "grant" ? each.grant : []);
    const had = present.roles?.includes(role) ? present.grants ?? [] : [];
    const others = gains.length > 0 ? (await readTenants(cluster, authority)).filter((each) => each.name !== name) : [];
    const doubt = !known && present.roles && !present.roles.includes(role)
      ? `etcd has a user ${name} that quorate has not made; --force replaces it, with its password and roles`
      : describeOtherRights(name, had, grants) ??
        describeOverlap(gains, others)?.concat("; give another --prefix, or --force to share it") ??
        (kind === "kubernetes" && !known && nobodyCompacts(entries) ? NO_COMPACTION : undefined);
    if (doubt && !force) throw new QuorateError("refused", doubt);
    if (recorded && changes.length === 0) return { changed, password };
    if (!known && tenants.length >= MAX_TENANTS) {
      throw new QuorateError("refused", `a cluster can have ${MAX_TENANTS} such clients`);
    }
    changed = true;
    if (dryRun) return { changed, password };
    if (!recorded) {
      once.info(`recording the client ${name}`);
      // etcd cannot give a password to a user that was made without one.
      if (known && present.roles) await changeUsers(cluster, [{ do: "delete-user", user: name }], operation);
      return await store({ ...authority, tenants: [...tenants.filter((each) => each !== known), { name, password }] });
    }
    if (++tries > MAX_TRIES) {
      throw new QuorateError(
        "refused",
        `the rights of ${name} keep changing; see that every node is given the same line`,
      );
    }
    once.info(`giving the user ${name} its rights`);
    await changeUsers(cluster, changes, operation);
    return AGAIN;
  });
}
